"""The variables that a run's jobs took from the shell, such as `${DATA}`. A retry may give some tasks other values."""

from __future__ import annotations

from collections.abc import Iterable

from expcompile.plan.tasks import Task
from expcompile.record import Digests, RunRecord
from expcompile.runs.folder import RunFolder
from expcompile.schedulers import Notify


def variables_of(record: RunRecord, task: Task) -> Digests:
    """As the task got them."""
    return record.earlier_variables.get(task.folder) or record.variables


def earlier_variables(
    record: RunRecord, now: Digests, tasks: Iterable[Task], started: Iterable[Task]
) -> dict[str, Digests]:
    """The `started` tasks get `now`. These are the other tasks that had other values."""
    folders = {task.folder for task in started}
    others = {task.folder: variables_of(record, task) for task in tasks if task.folder not in folders}
    return {folder: then for folder, then in others.items() if then and then != now}


def note_retry(run: RunFolder, retried: Iterable[Task], notify: Notify) -> None:
    """Records what the retried tasks get from this shell, and says what differs."""
    if not (then := run.record.variables):
        return
    from expcompile.script.record import variable_digests

    now = variable_digests(then, run.record.workdir)
    earlier = earlier_variables(run.record, now, run.tasks(), retried)
    run.record = run.record._replace(variables=now, earlier_variables=earlier)
    for name in (name for name in now if now[name] != then[name]):
        notify(f"{name} has changed since {run.id} was started; the retry gets it as it is here")
