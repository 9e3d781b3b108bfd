"""Whether a start is rehearsed, and what a Hydra launcher's job needs to keep a rehearsal apart."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from expcompile.errors import Location, UsageError
from expcompile.plan.plan import Plan
from expcompile.runs.rehearsal import is_owed
from expcompile.schedulers import Scheduler

if TYPE_CHECKING:
    from expcompile.api.experiment import Experiment
    from expcompile.schedulers.slurm.rehearsal import CompiledRehearsal


def is_rehearsed(experiment: Experiment, asked: bool | None) -> bool:
    """A resume rehearses again if the run's last rehearsal did not pass."""
    if asked is not None:
        return asked
    resume = experiment.resumes
    return bool(experiment.plan.config.settings.launch.rehearsal or (resume and is_owed(resume.run)))


def rehearsal_for(
    experiment: Experiment, plan: Plan, scheduler: Scheduler, asked: bool | None, live: bool
) -> CompiledRehearsal | None:
    """A local run has no queue to be spared."""
    if asked and not scheduler.has_queue:
        raise UsageError("a rehearsal needs Slurm; a local run shows its mistakes at once")
    if not (scheduler.has_queue and is_rehearsed(experiment, asked)):
        return None
    from expcompile.schedulers.slurm.rehearsal import compile_rehearsal

    return compile_rehearsal(still_to_run(experiment, plan), experiment.templates, live)


def still_to_run(experiment: Experiment, plan: Plan) -> Plan:
    """A sweep from its first point that will run. One that has finished would prove nothing about the others."""
    if not (experiment.resumes and plan.is_swept) or plan.search:
        return plan
    from expcompile.runs.resume import left_to_run

    work = left_to_run(experiment.resumes, plan)
    waiting = [task for task in work.waiting if task.folder.startswith("points/")] if work else []
    if not waiting:
        return plan
    if not plan.study:
        return plan._replace(tasks=waiting)
    own = waiting[0].params_json[1:-1]  # of the keys that reach its stage
    points = {id: p for id, p in plan.study.points.items() if ",".join(c.param for c in p if c.param in own) == own}
    return plan._replace(study=plan.study._replace(points=points or plan.study.points))


def isolated(config: Mapping[Any, Any], folder: str, workdir: str) -> dict[str, Any]:
    """New values by dotted key, which move the config's output to `folder` and switch its trackers off."""
    import os

    from expcompile.plan.rehearsal import isolation
    from expcompile.yaml.nodes import dotted, map_of

    values = list(isolation.values_in(map_of(config, Location(""))))
    moved = list(isolation.moved_outputs(values, folder, workdir))
    for needed in isolation.folders_to_make(moved, workdir):
        os.makedirs(needed, exist_ok=True)
    changes = {value.path: value.head + new for value, new in moved} | dict(isolation.without_trackers(values, folder))
    return {dotted(path): new for path, new in changes.items()}
