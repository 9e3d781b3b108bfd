"""What the templates need to know about a pipeline's stages."""

from typing import NamedTuple

from expcompile.plan.fingerprint import job_variables
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.preflight_checks import Check
from expcompile.plan.pipeline.workers import WORKER_VARIABLES, lanes, worker_exports_start
from expcompile.plan.plan import JobScript, Plan
from expcompile.yaml.words import Word, shown

_OF_A_PATH = ("path", "pattern", "script")


class Setting(NamedTuple):
    """What a check made before the first stage depends on. Stages that agree in this share their checks."""

    workdir: Word
    exports: tuple[tuple[str, Word], ...]
    has_set_up: bool


class StageView(NamedTuple):
    step: LaunchPlan  # without the checks below
    setting: Setting
    early_checks: list[Check]  # before the first stage
    shared_checks: list[Check]  # before the stage's workers
    lanes: list[str]
    shared_exports: int  # how many are made once for all workers
    supervise: str | None  # the function that runs the program, if not the usual one
    ending: str | None  # the function to call after it
    variables: list[str]  # whose values in the job decide what it creates


def stage_views(plan: Plan, part: JobScript) -> dict[str, StageView]:
    return {step.id: _view(step, is_alone=part.mode != "whole") for step in part.launch_plans if step.stage}


def _view(step: LaunchPlan, is_alone: bool) -> StageView:
    """`is_alone` means that the script holds only this stage."""
    assert step.stage
    environment, runs_workers = step.environment, bool(step.stage.workers) and not is_alone
    shared_exports = worker_exports_start(step)
    early = [] if is_alone else [found for check in step.checks if check.early and (found := step.on_host(check))]
    left = [check for check in step.checks if is_alone or not _is_settled_early(check, step)]
    varying = WORKER_VARIABLES.union(name for name, _ in environment.exports[shared_exports:])
    paths = (check for check in left if runs_workers and check.kind in _OF_A_PATH and not step.is_inside(check))
    shared = [check for check in paths if varying.isdisjoint(check.variables)]

    checked = {name for check in early for name in (*check.variables, *map(shown, check.arguments))}
    exports = [pair for pair in environment.exports if pair[0] in checked | step.config.settings.env.vars.keys()]
    ending = "check_created_if_last" if step.stage.workers else "check_created"
    return StageView(
        step=step._replace(checks=[check for check in left if check not in shared]),
        setting=Setting(step.config.program.workdir, tuple(exports), bool(environment.set_up)),
        early_checks=early,
        shared_checks=shared,
        lanes=[",".join(map(str, lane)) for lane in lanes(step)],
        shared_exports=shared_exports,
        supervise="supervise_worker" if runs_workers else None,
        ending=ending if step.stage.creates and not runs_workers else None,
        variables=sorted({name for one in (*step.upstream, step) for name in job_variables(one.config)}),
    )


def _is_settled_early(check: Check, step: LaunchPlan) -> bool:
    """Other nodes and containers have their own files, and a set-up may change the PATH and the variables."""
    if not check.early or step.layout.nodes > 1 or step.is_inside(check):
        return False
    is_plain_path = check.kind in _OF_A_PATH and not check.variables
    return is_plain_path or not step.environment.set_up
