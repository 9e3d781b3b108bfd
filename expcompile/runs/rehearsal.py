"""A run's rehearsal. It is a run too, in OUTPUT_DIR/.rehearsals/ID/, where no listing of runs looks."""

from __future__ import annotations

import os
from collections.abc import Iterable

from expcompile.attempts import Attempt
from expcompile.runs.folder import CANCELLED, RunFolder, read_status
from expcompile.runs.states import RunStatus, TaskStatus

REHEARSALS = ".rehearsals"
NOT_STARTED = "not started: its rehearsal failed"


def is_rehearsal(run: RunFolder) -> bool:
    return run.path.parent.parent.name == REHEARSALS


def rehearsal_of(run: RunFolder, attempt: Attempt | None = None) -> RunFolder | None:
    """That of one attempt, by default the latest. None if it had none, or that was deleted."""
    name = (attempt or run.attempt).rehearsal
    return RunFolder.at(f"{os.path.dirname(run.folder)}/{name}") if name else None


def rehearsals_of(run: RunFolder) -> list[RunFolder]:
    """Those of all its attempts, each once."""
    attempts = {attempt.rehearsal: attempt for attempt in run.record.attempts}
    return list(filter(None, (rehearsal_of(run, attempt) for attempt in attempts.values())))


def written_state(rehearsal: RunFolder) -> str:
    """What its script has recorded."""
    return read_status(rehearsal.folder if rehearsal.has_one_job else rehearsal.folder_of(rehearsal.tasks()[0])).state


def is_owed(run: RunFolder, attempt: Attempt | None = None) -> bool:
    """Whether the attempt had a rehearsal that has not passed, so that the next one needs it too."""
    rehearsal = rehearsal_of(run, attempt)
    return rehearsal is not None and written_state(rehearsal) != "COMPLETED"


def with_rehearsals(found: list[RunStatus]) -> list[RunStatus]:
    """With what each one's rehearsal has to do with it. Slurm is asked once more, for all the rehearsals."""
    from expcompile.runs.status import statuses

    own = {status.run: rehearsal_of(status.run) for status in found if status.overall.state != "COMPLETED"}
    asked = {status.run: status for status in statuses([one for one in own.values() if one])[0]}
    pairs = ((status, asked.get(own.get(status.run))) for status in found)  # type: ignore[arg-type]
    return [_amended(status, rehearsal) if rehearsal else status for status, rehearsal in pairs]


def _amended(status: RunStatus, rehearsal: RunStatus) -> RunStatus:
    verdict, overall = rehearsal.overall, status.overall
    has_failed = verdict.has_stopped and verdict.state != "CANCELLED"
    unstarted = set() if os.path.exists(f"{status.run.folder}/{CANCELLED}") else _never_started(status.tasks)
    if unstarted and has_failed:
        why = f"{NOT_STARTED}: {verdict.detail}"
        tasks = [task._replace(detail=why) if task.folder in unstarted else task for task in status.tasks]
        if overall.state == "CANCELLED":
            overall = overall._replace(state="FAILED", detail=why)
        else:
            overall = _noted(overall, f"its rehearsal failed, and stopped what had not started: {verdict.detail}")
        return status._replace(overall=overall, tasks=tasks if status.rows else [overall])
    if unstarted and not verdict.has_ended and written_state(rehearsal.run) == "FAILED":
        # It has cancelled the job, and its own end, with the cause, is a moment away.
        ending = {"state": "COMPLETING", "detail": "its rehearsal has failed"}
        tasks = [task._replace(**ending) if task.folder in unstarted else task for task in status.tasks]  # type: ignore[arg-type]
        return status._replace(overall=overall._replace(**ending), tasks=tasks)  # type: ignore[arg-type]
    if unstarted and verdict.state == "CANCELLED":
        overall = overall._replace(detail="it and its rehearsal were cancelled")
    elif overall.has_ended:
        return status
    elif has_failed:
        overall = _noted(overall, f"its rehearsal failed: {verdict.detail}")
    elif verdict.state == "COMPLETED":
        overall = _noted(overall, "its rehearsal passed")
    else:
        overall = _noted(overall, f"its rehearsal, job {verdict.job or '-'}, is {verdict.state}")
    return status._replace(overall=overall, tasks=status.tasks if status.rows else [overall])


def _never_started(tasks: Iterable[TaskStatus]) -> set[str]:
    """Those that were cancelled in the queue, and not by `expcompile cancel`."""
    folders = (task.folder for task in tasks if task.state == "CANCELLED" and task.start is None)
    return {folder for folder in folders if not os.path.exists(f"{folder}/{CANCELLED}")}


def _noted(overall: TaskStatus, note: str) -> TaskStatus:
    return overall._replace(detail="; ".join(filter(None, (overall.detail, note))))
