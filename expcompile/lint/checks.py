"""The list of checks. A check is a function that yields problems, each with a code from catalogue.py.

An error stops the command, and a warning is printed. Every compile comes through here, so a check must be cheap.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from expcompile.errors import ConfigError, Problem
from expcompile.lint import conflicts, launchers, likely_mistakes
from expcompile.lint.skipping import kept
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import JobScript, Plan
from expcompile.resolve.config import framework_of


# These import their modules only when there is a need.
def _sharing(launch_plan: LaunchPlan) -> Iterator[Problem]:
    if launch_plan.stage or launch_plan.config.settings.launch.sweep:
        from expcompile.lint.sharing import sharing_under_pyxis, workers_and_gpus

        yield from (*sharing_under_pyxis(launch_plan), *workers_and_gpus(launch_plan))


def _shared_jobs(plan: Plan, jobs: Sequence[JobScript]) -> Iterator[Problem]:
    if plan.is_swept or plan.stages:
        from expcompile.lint.sharing import shared_jobs

        yield from shared_jobs(plan, jobs)


def _separate_trainings(launch_plan: LaunchPlan) -> Iterator[Problem]:
    if launch_plan.layout.processes > 1 and framework_of(launch_plan.config):
        from expcompile.lint.trainers import separate_trainings

        yield from separate_trainings(launch_plan.config, launch_plan.layout)


def _resuming(plan: Plan, jobs: Sequence[JobScript]) -> Iterator[Problem]:
    for launch_plan in plan.launch_plans if jobs[0].on_slurm else ():
        if launch_plan.config.settings.launch.requeue and not launch_plan.config.settings.launch.resume:
            from expcompile.lint.trainers import resuming

            yield from resuming(launch_plan)


def _recovery(plan: Plan, jobs: Sequence[JobScript]) -> Iterator[Problem]:
    if asking := [launch_plan for launch_plan in plan.launch_plans if launch_plan.config.settings.launch.recovers]:
        from expcompile.lint.recovery import recovery_settings, shared_retries

        yield from (problem for launch_plan in asking for problem in recovery_settings(launch_plan))
        yield from (problem for job in jobs for problem in shared_retries(job))


def _shared_checkpoints(plan: Plan, jobs: Sequence[JobScript]) -> Iterator[Problem]:
    if plan.tasks[1:] and any(framework_of(launch_plan.config) for launch_plan in plan.launch_plans):
        from expcompile.lint.shared_checkpoints import shared_checkpoints

        yield from shared_checkpoints(plan, shares_a_job=any(job.pack > 1 or job.mode == "whole" for job in jobs))


def _notify(launch_plan: LaunchPlan) -> Iterator[Problem]:
    if launch_plan.config.settings.launch.notify:
        from expcompile.lint.notify import unheard

        yield from unheard(launch_plan.config)


def _site_rules(plan: Plan, jobs: Sequence[JobScript]) -> Iterator[Problem]:
    for job in (job for job in jobs if job.on_slurm):  # a shell file's job has no launch plan
        config = job.launch_plans[0].config
        if any(terms.restricts for terms in config.profile.layers().values()):
            from expcompile.lint.site_rules import site_problems

            yield from kept(site_problems(config, job.directives, job.gpus), config)


# Of what a launch asks of Slurm. A pipeline's one allocation is held to these too.
REQUEST_CHECKS = (
    conflicts.sbatch_options,
    conflicts.nodes_and_tasks,
    conflicts.gpus,
    conflicts.threads,
    conflicts.requeue_options,
    likely_mistakes.small_amounts,
)
# Of each launch, whenever a file is read.
LAUNCH_CHECKS: tuple[Callable[[LaunchPlan], Iterable[Problem]], ...] = (
    _sharing,
    launchers.launcher_settings,
    launchers.mount_separators,
    conflicts.python_environment,
    *REQUEST_CHECKS,
    _separate_trainings,
    _notify,
    conflicts.idle_gpus,
    lambda launch_plan: likely_mistakes.near_misses(launch_plan.config.document),
    lambda launch_plan: (problem for problem in launch_plan.config.warnings if problem.severity == "error"),
    likely_mistakes.unread_overrides,
    likely_mistakes.undone_flags,
    likely_mistakes.content_counts,
    likely_mistakes.secrets,
    likely_mistakes.parents,
)
# Of the whole plan, once it is known where it runs.
JOB_CHECKS = (_shared_jobs, _site_rules, _shared_checkpoints, _resuming, _recovery)


def check_launch(launch_plan: LaunchPlan) -> list[Problem]:
    """Raises the errors, all at once, or else gives the warnings."""
    return _warnings(kept((problem for check in LAUNCH_CHECKS for problem in check(launch_plan)), launch_plan.config))


def check_jobs(plan: Plan, jobs: Sequence[JobScript]) -> list[Problem]:
    return _warnings(problem for check in JOB_CHECKS for problem in check(plan, jobs))


def _warnings(found: Iterable[Problem]) -> list[Problem]:
    problems = list(dict.fromkeys(found))
    if errors := [problem for problem in problems if problem.severity == "error"]:
        raise ConfigError(*errors)
    return problems
