"""Compiling today's file into an earlier run, and what is then left to run."""

from __future__ import annotations

from typing import Any

from expcompile.errors import SlurmError, UsageError
from expcompile.plan.plan import Part, Plan
from expcompile.plan.unit import Unit
from expcompile.render.record import fixed_record
from expcompile.runs import control
from expcompile.runs.change import Change
from expcompile.runs.finding import find_run
from expcompile.runs.folder import Run, read_status


def earlier_run(plan: Plan, resume: bool | str) -> Run:
    """True stands for the latest run of the plan's name."""
    return find_run(plan.experiment.settings.name if isinstance(resume, bool) else resume, plan.experiment.output_dir)


def left_to_run(run: Run, plan: Plan, record: dict[str, Any], units: list[Unit] | None) -> list[Unit] | None:
    """None if the run has already finished with these values. It changes nothing."""
    status = control.settled_status(run).overall
    if not status.has_ended:
        raise UsageError(f"{run.id} is {status.state}; wait for it, or cancel it first")
    if _kind(run.record) != _kind(record):
        raise UsageError(f"{run.id} is a {_kind(run.record)} run, so a {_kind(record)} one cannot resume it")
    stale = _recomposed(run, record)
    if plan.kind == "single":
        is_same = read_status(run.folder).get("fingerprint") == plan.steps[0].fingerprint
    else:
        is_same = units is not None and set(units) <= set(run.units())
    if is_same and status.state == "COMPLETED" and not (plan.force or stale):
        return None
    units = run.units() if units is None else units
    return units if plan.force else control.unfinished(run, units, stale)


def foresee(plan: Plan, resume: bool | str) -> tuple[Run, list[Unit] | None]:
    """The run that would be resumed and what is left of it, before any script is rendered."""
    run = earlier_run(plan, resume)
    return run, left_to_run(run, plan, fixed_record(plan, [Part("", plan.steps, {}, 0)]), plan.units)


def has_finished(plan: Plan, resume: bool | str) -> bool:
    try:
        return bool(resume) and foresee(plan, resume)[1] is None
    except (UsageError, SlurmError):
        return False  # resuming reports it


def adopt_record(change: Change, record: dict[str, Any]) -> None:
    run = change.run
    stale = _recomposed(run, record)
    # Even a point that is not run again now, or a later resume would take it for finished with the new config.
    patterns = ("points/*", "stages/*", "stages/*/worker_*") if stale else ()
    folders = [str(folder) for pattern in patterns for folder in run.path.glob(pattern)]
    change.set_aside([folder for folder in folders if read_status(folder).get("fingerprint") in stale])
    composed = run.record.get("composed", {}) | record.get("composed", {})
    run.attempt["compiled_as"] = {key: run.record.get(key) for key in record}
    run.record |= record | ({"composed": composed} if composed else {})


def _recomposed(run: Run, record: dict[str, Any]) -> set[str]:
    """The fingerprints whose Hydra app now composes another config."""
    before = run.record.get("composed", {})
    return {
        fingerprint for fingerprint, now in record.get("composed", {}).items() if before.get(fingerprint, now) != now
    }


def _kind(record: dict[str, Any]) -> str:
    return str(record["kind"]) if record["parts"][0]["steps"] else "shell file's"
