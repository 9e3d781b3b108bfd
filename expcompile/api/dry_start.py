"""The dry start of an experiment that is about to be started."""

from __future__ import annotations

from typing import TYPE_CHECKING

from expcompile.errors import Problem

if TYPE_CHECKING:
    from expcompile.api.experiment import Experiment


def dry_start_problems(experiment: Experiment, known: list[Problem], waits: bool) -> list[Problem]:
    """Beyond those that are `known`, from which it removes a warning that it has made certain."""
    plan, tasks = experiment.plan, experiment.plan.tasks
    if all("dry-start" in one.config.settings.launch.skip_checks for one in plan.launch_plans):
        return []
    from expcompile.dry_start.start import dry_start

    if experiment.resumes:
        from expcompile.runs.resume import left_to_run

        work = left_to_run(experiment.resumes, plan)
        tasks = list(work.waiting) if work else []
    found = dry_start(plan, tasks, known=known, waits=waits)
    experiment.plan = plan._replace(imported=tuple(found.modules))
    for note in found.notes:
        experiment.notify(f"expcompile: note: {note}")
    places = {(problem.code, problem.at[:2]) for problem in found.problems if problem.at}
    known[:] = [p for p in known if not (p.severity == "warning" and p.at and (p.code, p.at[:2]) in places)]
    return found.problems
