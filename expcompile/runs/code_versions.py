"""Which code a run's tasks ran."""

import os
from collections import Counter

from expcompile.attempts import CodeVersion
from expcompile.files import read_text
from expcompile.plan.tasks import Task
from expcompile.runs.folder import RunFolder


def code_run_by(run: RunFolder, task: Task) -> str:
    """The digest of the code that the task last started with. Workers that share a job note it in their parent."""
    starts = read_text(f"{run.folder_of(task)}/code.txt") or read_text(f"{run.folder}/{task.parent}/code.txt") or " "
    return starts.splitlines()[-1].partition(" ")[0]


def versions_run(run: RunFolder) -> list[tuple[CodeVersion, int]]:
    """Each version of the code, with the number of tasks that ran it last. Nothing unless there are several."""
    known = {version.digest: version for version in run.record.code_versions if version.snapshot}
    counts = Counter(code_run_by(run, task) for task in (run.tasks() if len(known) > 1 else ()))
    found = [(version, counts[digest]) for digest, version in known.items() if counts[digest]]
    return found if len(found) > 1 else []


def copies_in_use(run: RunFolder) -> list[str]:
    """Those that a task has not left. Once the run has ended, that task was killed before it could move its output."""
    copies = dict.fromkeys(version.snapshot for version in run.record.code_versions)
    return [copy for copy in copies if copy and os.path.isdir(f"{copy}/.expcompile/users")]


def different_code(run: RunFolder) -> list[str]:
    """The lines in which `status` says that the tasks ran different code."""
    lines = [f"  {count} ran {v.digest}, from attempt {v.attempt}: {v.snapshot}" for v, count in versions_run(run)]
    noun = "stages" if run.record.stages else "points"
    return [f"\nThe {noun} of {run.id} ran different code or config files:", *lines] if lines else []


def output_left_behind(run: RunFolder) -> list[str]:
    """For a run that has ended."""
    note = f"\nA task of {run.id} was killed. Any new files that it wrote beside its code are in "
    return [note + copy for copy in copies_in_use(run)]
