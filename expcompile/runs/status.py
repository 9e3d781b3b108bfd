"""The status of runs. Each scheduler is asked once for all of them, and no record is changed."""

from __future__ import annotations

import os
from collections.abc import Sequence

from expcompile.errors import UsageError
from expcompile.runs.change import await_change, is_half_done
from expcompile.runs.folder import DamagedRunError, RunFolder
from expcompile.runs.states import UNKNOWN, RunStatus, TaskStatus, summed
from expcompile.schedulers import scheduler_named

_LOOKS = 4  # at a run that other commands keep changing


def status_of(run: RunFolder, strict: bool = False) -> RunStatus:
    found, damaged = statuses([run.reload()], strict)
    if damaged:
        raise damaged[0]
    return found[0]


def statuses(runs: Sequence[RunFolder], strict: bool = False) -> tuple[list[RunStatus], list[DamagedRunError]]:
    """`strict` is for the holder of the run's lock, who may start it again: a cancelled job must be gone for sure."""
    found: dict[RunFolder, RunStatus | DamagedRunError] = {}
    left = list(runs)
    for _ in range(_LOOKS):
        for run in () if strict else list(left):
            try:
                await_change(run)
            except (UsageError, DamagedRunError) as error:
                found[run] = DamagedRunError(f"{run.folder}: a retry or resume of it was interrupted, and {error}")
                left.remove(run)
        for name in {run.attempt.where for run in left}:
            found |= scheduler_named(name).states([run for run in left if run.attempt.where == name], strict)
        # The files of one attempt must not be judged by the record of another.
        left = [run for run in left if not strict and (run.refresh() or is_half_done(run.folder))]
    results = [found[run] for run in runs]
    whole = [_if_moved_or_copied(result) for result in results if isinstance(result, RunStatus)]
    if not strict and any(status.run.attempt.rehearsal for status in whole):
        from expcompile.runs.rehearsal import with_rehearsals

        whole = with_rehearsals(whole)
    return whole, [result for result in results if isinstance(result, DamagedRunError)]


def known_job_ids(run: RunFolder) -> list[str]:
    """With the one that its submitter did not get to record, if there is one and Slurm can tell it."""
    if all(job.id for job in run.attempt.jobs):
        return run.job_ids()
    return [*run.job_ids(), *(job.id for status in statuses([run])[0] for job in status.jobs if job.id)]


def _if_moved_or_copied(status: RunStatus) -> RunStatus:
    """A folder's jobs may know it under another path, and write there."""
    run, origin = status.run, status.origin or status.run.origin
    if origin == run.folder or (os.path.exists(origin) and os.path.samefile(origin, run.folder)):
        return status
    is_copy = bool((original := RunFolder.at(origin)) and run.is_copy_of(original))

    def amended(task: TaskStatus) -> TaskStatus:
        if is_copy and not task.has_ended:
            return task._replace(state=UNKNOWN, detail=f"this is a copy of {origin}, which has not ended; ask there")
        if task.end is None and task.state in ("FAILED", *(["COMPLETED"] if is_copy else [])):
            detail = f"this folder was {'copied' if is_copy else 'moved'} from {origin} before the job recorded its end"
            return task._replace(state="FAILED", detail=detail)
        return task

    tasks = [amended(task) for task in status.tasks]
    overall = amended(status.overall) if run.has_one_job else summed(run, tasks, status.jobs)
    return status._replace(overall=overall, tasks=tasks)
