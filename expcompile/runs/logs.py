"""Finding a run's logs, and copying them out as they grow."""

import os
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from expcompile.errors import UsageError, did_you_mean
from expcompile.files import read_text
from expcompile.phrases import path_to_paste
from expcompile.runs.folder import RunFolder, read_status


class LogChoice(NamedTuple):
    point: str | None = None
    stage: str | None = None
    worker: int | None = None
    rank: int | None = None
    node: str | None = None


def log_files(run: RunFolder, choice: LogChoice) -> list[str]:
    """The logs that are meant, whether or not they exist yet."""
    folders = _folders(run, choice)
    if choice.rank is None and choice.node is None:
        return [f"{folder}/log.{stream}" for folder in folders for stream in ("out", "err")]
    ranks = (item for folder in folders for item in _rank_nodes(folder).items())
    stems = [stem for (rank, stem), node in ranks if choice.rank in (None, rank) and choice.node in (None, node)]
    return [f"{stem}.{stream}" for stem in stems for stream in ("out", "err")]


def _rank_nodes(folder: str) -> dict[tuple[int, str], str]:
    try:
        ranks = sorted(int(name[:-5]) for name in os.listdir(f"{folder}/ranks") if name.endswith(".node"))
    except OSError:
        own = read_status(folder)  # one process, whose log is the task's
        return {(0, f"{folder}/log"): own.nodes} if own.nodes else {}
    return {(r, f"{folder}/ranks/{r}"): (read_text(f"{folder}/ranks/{r}.node") or "").strip() for r in ranks}


def _folders(run: RunFolder, choice: LogChoice) -> list[str]:
    tasks = run.tasks()
    if point := choice.point:
        words = set(point.split())
        tasks = [task for task in tasks if task.folder.startswith(f"points/{point}") or words <= {*task.label.split()}]
        if not tasks:
            listing = f"expcompile status {path_to_paste(run.folder)}"
            raise UsageError(f"{run.id} has no point `{point}`; `{listing}` lists them")
    if choice.stage:
        if choice.stage not in (names := [name for name in dict.fromkeys(task.stage for task in tasks) if name]):
            hint = did_you_mean(choice.stage, names, f"Its stages are {', '.join(names) or 'none'}.")
            raise UsageError(f"{run.id} has no stage `{choice.stage}`. {hint}")
        tasks = [task for task in tasks if task.stage == choice.stage]
    if choice.worker is not None:
        tasks = [task for task in tasks if task.parent and task.params["worker"] == choice.worker]
        if not tasks:
            raise UsageError(f"{run.id} has no worker {choice.worker}{f' in `{choice.stage}`' if choice.stage else ''}")
    if not tasks or (run.has_one_job and choice == LogChoice()):
        return [run.folder]
    # The log of a stage with workers holds its set-up.
    first = [f"{run.folder}/{task.parent or task.folder}" for task in tasks if choice.stage and choice.worker is None]
    return list(dict.fromkeys([*first, *map(run.folder_of, tasks)]))


def last_lines(folder: str, count: int = 30) -> str:
    from expcompile.diagnosis.safe_text import safe_tail

    texts = (safe_tail(f"{folder}/log.{stream}").splitlines()[-count:] for stream in ("out", "err"))
    return "\n".join(line for lines in texts for line in lines)


class Follower:
    """Copies what is new in some files. With `headings`, it says which file each piece is from."""

    def __init__(self, files: Callable[[], list[str]], out: BinaryIO, err: BinaryIO, headings: bool = False) -> None:
        self.files, self.out, self.err, self.headings = files, out, err, headings
        self.offsets: dict[str, int] = {}
        self._last = ""

    def copy(self) -> None:
        for path in self.files():
            try:
                size = os.stat(path).st_size
            except OSError:
                continue
            offset = self.offsets.setdefault(path, 0)
            if size == offset:
                continue
            target = self.err if path.endswith(".err") else self.out
            if self.headings and path != self._last:
                target.write(os.fsencode(f"==> {os.path.relpath(path)} <==\n"))
            self._last = path
            with open(path, "rb") as file:
                file.seek(offset if offset < size else 0)
                while file.tell() < size and (block := file.read(1 << 20)):
                    target.write(block)
                self.offsets[path] = file.tell()
            target.flush()
