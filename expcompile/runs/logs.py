"""Finding a run's logs, and copying them out as they grow."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from expcompile.errors import UsageError, did_you_mean
from expcompile.phrases import path_to_paste
from expcompile.runs.causes import tail
from expcompile.runs.folder import RunFolder, read_status, read_text


class Choice(NamedTuple):
    point: str | None = None
    stage: str | None = None
    worker: int | None = None
    rank: int | None = None
    node: str | None = None


def log_files(run: RunFolder, choice: Choice) -> list[str]:
    """The logs that are meant, whether or not they exist yet."""
    folders = _folders(run, choice)
    if choice.rank is None and choice.node is None:
        return [f"{folder}/log.{stream}" for folder in folders for stream in ("out", "err")]
    stems = []
    for folder in folders:
        nodes = _rank_nodes(folder)
        stems += [
            stem for (rank, stem), node in nodes.items() if choice.rank in (None, rank) and choice.node in (None, node)
        ]
    return [f"{stem}.{stream}" for stem in stems for stream in ("out", "err")]


def _rank_nodes(folder: str) -> dict[tuple[int, str], str]:
    try:
        ranks = sorted(int(name[:-5]) for name in os.listdir(f"{folder}/ranks") if name.endswith(".node"))
    except OSError:
        own = read_status(folder)  # one process, whose log is the unit's
        return {(0, f"{folder}/log"): own["nodes"]} if "nodes" in own else {}
    return {(r, f"{folder}/ranks/{r}"): (read_text(f"{folder}/ranks/{r}.node") or "").strip() for r in ranks}


def _folders(run: RunFolder, choice: Choice) -> list[str]:
    units = run.units()
    if choice.point:
        point = choice.point
        units = [
            u for u in units if u.folder.startswith(f"points/{point}") or set(point.split()) <= set(u.label.split())
        ]
        if not units:
            raise UsageError(
                f"{run.id} has no point `{point}`; `expcompile status {path_to_paste(run.folder)}` lists them"
            )
    if choice.stage:
        names = list(dict.fromkeys(unit.folder.split("/")[1] for unit in units if unit.folder.startswith("stages/")))
        if choice.stage not in names:
            hint = did_you_mean(choice.stage, names, f"Its stages are {', '.join(names) or 'none'}.")
            raise UsageError(f"{run.id} has no stage `{choice.stage}`. {hint}")
        units = [unit for unit in units if unit.folder.split("/")[1] == choice.stage]
    if choice.worker is not None:
        units = [unit for unit in units if unit.folder.endswith(f"/worker_{choice.worker}")]
        if not units:
            raise UsageError(f"{run.id} has no worker {choice.worker}{f' in `{choice.stage}`' if choice.stage else ''}")
    has_own_log = run.record["parts"][0]["mode"] == "whole"
    if not units or (has_own_log and choice == Choice()):
        return [run.folder]
    folders = [f"{run.folder}/{unit.folder}" for unit in units]
    stage = f"{run.folder}/stages/{choice.stage}"  # a sharded stage's own log holds its set-up
    return list(dict.fromkeys([stage, *folders])) if choice.stage and choice.worker is None else folders


def last_lines(folder: str, count: int = 30) -> str:
    texts = (tail(f"{folder}/log.{stream}").splitlines()[-count:] for stream in ("out", "err"))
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
