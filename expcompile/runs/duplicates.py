"""Work that another run has already finished."""

import contextlib
import os

from expcompile.errors import ExpcompileError
from expcompile.files import list_folder, read_text
from expcompile.runs.code_versions import code_run_by
from expcompile.runs.folder import RECORD, RunFolder

_LATEST = 200  # runs that are looked at, so that a full output folder does not slow `submit`


def finished_elsewhere(run: RunFolder) -> str:
    """A sentence, if tasks of this new run have completed with the same config, variables and code."""
    if not (digest := run.record.code_versions[-1].digest):
        return ""
    place = os.path.dirname(run.folder)
    names = sorted(set(list_folder(place)) - {run.id}, key=lambda name: name.rpartition("_")[2], reverse=True)
    for name in names[:_LATEST]:
        with contextlib.suppress(ExpcompileError):
            if digest not in (read_text(f"{place}/{name}/{RECORD}") or ""):
                continue
            other, tasks = RunFolder(f"{place}/{name}"), run.tasks()
            wanted = {task.fingerprint for task in tasks}
            done = sum(
                other.record.variables_of(task.folder) == run.record.variables
                and other.status_file(task).state == "COMPLETED"
                and code_run_by(other, task) == digest
                for task in other.tasks()
                if task.fingerprint in wanted
            )
            if done and not run.record.search:
                part = "" if done >= len(tasks) else f" for {done:,} of these {len(tasks):,} tasks"
                return f"the same config and code have already finished in {name}{part}"
    return ""
