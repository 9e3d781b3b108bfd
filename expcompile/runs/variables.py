"""The variables that a run's jobs took from the shell, such as `${DATA}`. A retry may give some tasks other values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from expcompile.plan.tasks import Task
from expcompile.runs.folder import RunFolder

Digests = Mapping[str, str | None]


def variables_of(run: RunFolder, folder: str) -> Digests:
    """As the task in this folder got them."""
    found: Digests = run.record.get("earlier_variables", {}).get(folder) or run.record.get("variables", {})
    return found


def record_variables(run: RunFolder, now: Digests, untouched: Iterable[str]) -> None:
    """The tasks that start next get `now`; those in the `untouched` folders keep what they had."""
    earlier = {folder: then for folder in untouched if (then := variables_of(run, folder)) and then != now}
    if now or "variables" in run.record:
        run.record |= {"variables": now, "earlier_variables": earlier}


def note_retry(run: RunFolder, retried: Iterable[Task], notify: Callable[[str], None]) -> None:
    """Records what the retried tasks get from this shell, and says what differs."""
    if not (then := run.record.get("variables")):
        return
    from expcompile.script.record import variable_digests

    now, folders = variable_digests(then, run.record["workdir"]), {unit.folder for unit in retried}
    record_variables(run, now, (unit.folder for unit in run.units() if unit.folder not in folders))
    for name in (name for name in now if now[name] != then[name]):
        notify(f"{name} has changed since {run.id} was started; the retry gets it as it is here")
