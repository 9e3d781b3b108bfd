"""On the host: the runs that have not ended, and that read a file of the project's copy in place of a snapshot's."""

import functools
import os

from expcompile.api.run import Run, status_of_all
from expcompile.errors import UsageError
from expcompile.files import read_text
from expcompile.remote.journal import Journal
from expcompile.runs.folder import RunFolder
from expcompile.snapshot.code_files import SOURCE, suffix


class Readers:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def refuse_change(self, path: str, name: str, data_since: float | None) -> None:
        """`data_since` is when `--send` first sent it, or the folder that holds it."""
        for run in self._live(data_since):
            if not run.record.snapshot:
                why, fix = "runs the host's copy, as `launch.snapshot` is false", "or undo your change"
            elif suffix(name) in SOURCE or path in self._copied(run.record.snapshot):
                continue
            else:
                why, fix = "may read it", "or put the old data back and send the new under another name"
            raise UsageError(
                f"{name} has changed, and {run.id} has not ended and {why}. Nothing was started.\n"
                f"Type `expcompile wait {run.id}` or `expcompile cancel {run.id}` first, {fix}."
            )

    @functools.cache  # noqa: B019 (a process answers one request)
    def _live(self, since: float | None) -> list[RunFolder]:
        starts = (entry for entry in self._journal.entries() if "at" in entry)
        folders = {one["run"] for one in starts if one["in_place"] or (since is not None and one["at"] >= since)}
        runs = [Run(folder) for folder in sorted(folders) if os.path.isdir(folder) and RunFolder.at(folder)]
        return [status.run._run for status in status_of_all(runs)[0] if not status.has_ended] if runs else []

    @staticmethod
    @functools.cache
    def _copied(snapshot: str) -> set[str]:
        return set((read_text(f"{snapshot}/.expcompile/contents") or "").split("\n"))
