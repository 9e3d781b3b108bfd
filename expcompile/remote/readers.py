"""On the host: the jobs that have not ended, and that read a file of the project's copy in place of a snapshot's."""

import functools
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from expcompile.api.run import Run, list_runs, status_of_all
from expcompile.errors import SlurmError, SlurmUnreachableError, UsageError
from expcompile.files import read_text
from expcompile.remote.journal import Journal
from expcompile.runs.folder import RECORD, RunFolder
from expcompile.runs.states import ENDED
from expcompile.schedulers.slurm import commands
from expcompile.schedulers.slurm.job_queue import array_of, script_folder
from expcompile.snapshot.code_files import SOURCE, suffix


class _Reader(NamedTuple):
    name: str
    snapshot: str | None
    how_to_end: str


def _live(runs: Iterable[Run]) -> list[RunFolder]:
    runs = list(runs)
    return [status.run._run for status in status_of_all(runs)[0] if not status.has_ended] if runs else []


class Readers:
    def __init__(self, journal: Journal, copy: str) -> None:
        self._journal, self._copy = journal, copy

    def refuse_change(self, path: str, name: str, data_since: float | None) -> None:
        """`data_since` is when `--send` first sent it, or the folder that holds it."""
        for reader in (*self._started(data_since), *self._by_hand):
            if not reader.snapshot:
                why, fix = "runs the host's copy, as `launch.snapshot` is false", "or undo your change"
            elif data_since is None or suffix(name) in SOURCE or path in self._copied(reader.snapshot):
                continue
            else:
                why, fix = "may read it", "or put the old data back and send the new under another name"
            raise UsageError(
                f"{name} has changed, and {reader.name} has not ended and {why}. Nothing was started.\n"
                f"{reader.how_to_end}, {fix}."
            )

    @functools.cache  # noqa: B019 (a process answers one request)
    def _started(self, since: float | None) -> list[_Reader]:
        starts = (entry for entry in self._journal.entries() if "at" in entry)
        folders = {one["run"] for one in starts if one["in_place"] or (since is not None and one["at"] >= since)}
        runs = _live(Run(folder) for folder in sorted(folders) if os.path.isdir(folder) and RunFolder.at(folder))
        how = "Type `expcompile wait {0}` or `expcompile cancel {0}` first"
        return [_Reader(run.id, run.record.snapshot, how.format(run.id)) for run in runs]

    @functools.cached_property
    def _by_hand(self) -> list[_Reader]:
        if not self._journal.has_printed():
            return []
        known = set(self._journal.runs_of())
        runs = _live(run for run in list_runs(f"{self._copy}/outputs") if run.folder not in known)
        how = "Wait for it, or type `expcompile cancel {} --on HOST`"
        return [*self._queued(), *(_Reader(run.id, run.record.snapshot, how.format(run.id)) for run in runs)]

    def _queued(self) -> Iterator[_Reader]:
        """A job has no run folder until it starts, and may be submitted from anywhere. Its script names the copy."""
        jobs = commands.queue([os.getuid()]) if shutil.which("squeue") else {}
        scripts = {array_of(id): job.script for id, job in jobs.items() if job.state not in {*ENDED, "COMPLETING"}}
        for id in (id for id, script in scripts.items() if not os.path.exists(f"{script_folder(script)}/{RECORD}")):
            try:
                text = commands.call(["scontrol", "write", "batch_script", id, "-"]).stdout
            except SlurmUnreachableError:
                raise
            except SlurmError:  # an allocation has no script
                continue
            if f"/{os.path.basename(os.path.dirname(self._copy))}/" in text:
                entered = re.search(r"(?m)^ *enter_snapshot (.*)", text)
                how = f"Wait for it, or type `scancel {id}` on the host"
                yield _Reader(f"job {id}", shlex.split(entered[1])[0] if entered else None, how)

    @staticmethod
    @functools.cache
    def _copied(snapshot: str) -> set[str]:
        return set((read_text(f"{snapshot}/.expcompile/contents") or "").split("\n"))
