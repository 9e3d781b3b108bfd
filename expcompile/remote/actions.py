"""What a request can ask of the host. All of it goes through the command line or the public API."""

import contextlib
import io
import os
import re
import runpy
import shutil
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from expcompile.api.run import Run, Status, list_runs, status_of_all
from expcompile.diagnosis.safe_text import safe_tail
from expcompile.errors import ExpcompileError, SlurmError
from expcompile.remote.journal import Journal
from expcompile.remote.wire import BLOCK, Wire
from expcompile.runs import logs, lookup
from expcompile.runs.lock import is_locked
from expcompile.runs.rehearsal import REHEARSALS

_FACTS = ("id", "name", "kind", "folder", "created", "attempts", "started", "cluster", "job_ids", "pid")
_MOST_RANK_LOGS = 32
_WITH_NEXT_STEPS = 5  # as many as `status` shows


def _facts(run: Run) -> dict[str, Any]:
    more = {"all_job_ids": run._run.job_ids(), "file": run._run.record.source}
    return {name: getattr(run, name) for name in (*_FACTS, "is_shell_sweep")} | more


def about(folders: Iterable[str]) -> list[dict[str, Any]]:
    return [_facts(Run(folder)) for folder in _listed(folders) if lookup.is_run_folder(folder)]


def _listed(folders: Iterable[str]) -> list[str]:
    return [folder for folder in dict.fromkeys(folders) if f"/{REHEARSALS}/" not in folder]


def _status(status: Status, with_next_steps: bool) -> dict[str, Any]:
    has_failed = status.has_ended and status.state != "COMPLETED"
    return {
        "run": _facts(status.run),
        "json": status.as_json(),
        "remarks": status.remarks,
        "can_retry": status.can_retry,
        "notes": [status.notes(), status.notes(brief=True)],
        "next_steps": status.next_steps() if with_next_steps and has_failed else None,
        "reference": status.run.reference,
    }


def _batch(settings: dict[str, Any], earlier_run: str | None, **given: Any) -> Any:
    """Every batch of a sweep runs the snapshot that the first one took."""
    from expcompile.api.batch import load_batch
    from expcompile.script.quoting import quote

    env, plugin = settings.setdefault("env", {}), quote(str(Path(__file__).parents[2] / "for-jobs"))
    setup = [own] if isinstance(own := env.get("setup") or [], str) else own
    env["setup"] = [*setup, f"export PYTHONPATH=${{PYTHONPATH:+$PYTHONPATH:}}{plugin}"]
    batch = load_batch(settings, **given, earlier=None, python="python")
    if earlier_run and (snapshot := batch.plan.snapshot) and (copy := Run(earlier_run)._run.record.snapshot):
        batch.plan = batch.plan._replace(snapshot=snapshot._replace(copy=copy))
        return load_batch(settings, **given, earlier=batch, python="python")
    return batch


def _reach(target: dict[str, Any]) -> Any:
    if "run" in target:
        return Run(target["run"])
    if "batch" in target:
        return _batch(**target["batch"])
    from expcompile.api.experiment import load

    return load(**target["load"])


class Actions:
    def __init__(self, client: Wire, journal: Journal) -> None:
        self._client, self._journal = client, journal

    def _note_printing(self, name: str) -> None:
        if name.startswith(("sbatch", "script")) and not self._journal.has_printed():
            self._journal.note("", printed=True)

    def command(self, words: list[str], given: str, outputs: list[str]) -> int:
        """`outputs` are the files or folders that it may write. What it puts in them goes to the client."""

        def times() -> dict[tuple[int, str], int]:
            inside = ((n, [Path(path), *Path(path).glob("*")]) for n, path in enumerate(outputs))
            return {(n, str(path)): path.stat().st_mtime_ns for n, paths in inside for path in paths if path.is_file()}

        self._note_printing(words[0])
        before, status = times(), 0
        sys.argv, sys.stdin = ["expcompile", *words], io.TextIOWrapper(io.BytesIO(os.fsencode(given)))
        try:
            runpy.run_module("expcompile")
        except SystemExit as ending:
            status = int(ending.code or 0)
        for (number, path), _ in times().items() - before.items():
            name = "" if os.path.isfile(outputs[number]) else os.path.basename(path)
            self._client.send("output", [number, name, os.stat(path).st_mode & 0o777], Path(path).read_bytes())
        return status

    def call(self, target: dict[str, Any], steps: list[Any], read: list[str]) -> Any:
        """Each step is a member's name, with its arguments if it is a method. With `read`, gives those members."""
        value = _reach(target)
        for name, *given in steps:
            self._note_printing(name)
            value = getattr(value, name)(*given[0], **given[1]) if given else getattr(value, name)
        if read:
            return {name: getattr(value, name) for name in read}
        return {"a run": _facts(value)} if isinstance(value, Run) else value

    def seconds_to_start(self, target: dict[str, Any], preflight: bool) -> float | None:
        experiment, notes = _reach(target), list[str]()
        experiment.notify = notes.append
        (experiment if preflight else experiment.without_checks()).raise_for_preflight(live=True, on_slurm=True)
        if start := re.search(r"expected start: (\d+-\d+-\d+ \d+:\d+:\d+)", "\n".join(notes)):
            return max(0, time.mktime(time.strptime(start[1], "%Y-%m-%d %H:%M:%S")) - time.time())
        if not shutil.which("sbatch"):
            raise SlurmError("it has no Slurm")
        return None

    def statuses(self, folders: list[str], output_dir: str | None, all: bool) -> dict[str, Any]:
        """With `all`, also of the runs that lie beside them, and of those that the client never heard of."""
        is_busy = is_locked(os.path.dirname(self._journal.path))
        errors: list[ExpcompileError] = []
        runs = []
        if all:
            places = {
                *map(os.path.dirname, _listed([*folders, *self._journal.runs_of()])),
                *lookup.output_folders(None),
            }
            for place in [output_dir] if output_dir else {os.path.realpath(place): place for place in places}.values():
                runs += list_runs(place, on_error=errors.append)
        for folder in () if all else folders:
            try:
                runs.append(Run(folder))
            except ExpcompileError as error:
                errors.append(error)
        found, damaged = status_of_all(sorted(runs, key=lambda run: run.created))
        failed = [status for status in found if status.has_ended and status.state not in ("COMPLETED", "CANCELLED")]
        shown = [_status(status, not all or status in failed[-_WITH_NEXT_STEPS:]) for status in found]
        return {"statuses": shown, "errors": [*errors, *damaged], "is_busy": is_busy}

    def follow(self, folder: str, copiers: list[Any], wait: bool, timeout: float | None) -> Any:
        """Each piece of a log comes with its place in the file, so that a later request can go on from there."""
        run = Run(folder)
        choices = [logs.LogChoice(**choice) for choice, _ in copiers]
        fixed = [logs.log_files(run._run, choice) for choice in choices]

        def copy() -> None:
            for number, choice in enumerate(choices):
                by_rank, offsets = choice.rank is not None or choice.node, copiers[number][1]
                for path in logs.log_files(run._run, choice) if by_rank else fixed[number]:
                    with contextlib.suppress(OSError):
                        if (size := os.stat(path).st_size) == offsets.get(path):
                            continue
                        with open(path, "rb") as file:
                            file.seek(offset if (offset := offsets.get(path, 0)) < size else 0)
                            while offsets.get(path) != size and ((block := file.read(BLOCK)) or not size):
                                offsets[path], size = file.tell(), max(size, file.tell())
                                has_heading = bool(choice.node or fixed[number][2:])
                                self._client.send("log", [number, path, file.tell(), has_heading], block)

        return _status(run.wait(timeout, each_time=copy), True) if wait else copy()

    def log_tails(self, folder: str, size: int) -> dict[str, str]:
        ranks = sorted(Path(folder).glob("ranks/*.[oe][ur][tr]"), key=lambda path: (len(path.name), path.name))
        names = ["log.out", "log.err", *(f"ranks/{path.name}" for path in ranks[:_MOST_RANK_LOGS])]
        return {name: text for name in names if (text := safe_tail(f"{folder}/{name}", size))}

    def diff(self, folder: str, other: str) -> str:
        return Run(folder).diff(Run(other))

    def pull(self, folder: str, checkpoints: bool) -> None:
        from expcompile.remote.pull import serve_files

        serve_files(self._client, folder, Run(folder)._run.record.workdir, checkpoints)
