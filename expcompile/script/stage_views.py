"""What the templates need to know about a pipeline's stages."""

from itertools import takewhile
from typing import NamedTuple

from expcompile.plan.fingerprint import job_variables
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.preflight_checks import Check
from expcompile.plan.pipeline.workers import WORKER_VARIABLES, lanes
from expcompile.script.quoting import command
from expcompile.yaml.words import Word, shown, variables, words

_OF_A_PATH = ("path", "pattern", "script")


class CheckContext(NamedTuple):
    """What a check made before the first stage depends on. Stages that agree in this share their checks."""

    workdir: Word
    exports: tuple[tuple[str, Word], ...]
    has_set_up: bool


class StageView(NamedTuple):
    launch_plan: LaunchPlan  # without the checks below
    context: CheckContext
    early_checks: list[Check]  # before the first stage
    shared_checks: list[Check]  # before the stage's workers
    lanes: list[str]
    shared_exports: int | None  # how many are made once for all workers, if it has any
    ending: str | None  # the function to call after the program
    variables: list[str]  # whose values in the job decide what it creates


def stage_view(launch_plan: LaunchPlan, is_alone: bool) -> StageView:
    """`is_alone` means that the script holds only this stage."""
    assert launch_plan.stage
    environment, runs_workers = launch_plan.environment, bool(launch_plan.stage.workers) and not is_alone
    shared_exports = len(list(takewhile(lambda e: WORKER_VARIABLES.isdisjoint(variables(e[1:])), environment.exports)))
    on_host = (launch_plan.on_host(check) for check in launch_plan.checks if check.early and not is_alone)
    early = list(filter(None, on_host))
    left = [check for check in launch_plan.checks if is_alone or not _is_settled_early(check, launch_plan)]
    varying = WORKER_VARIABLES.union(name for name, _ in environment.exports[shared_exports:])
    paths = (check for check in left if runs_workers and check.kind in _OF_A_PATH and not launch_plan.is_inside(check))
    shared = [check for check in paths if varying.isdisjoint(check.variables)]

    checked = {name for check in early for name in (*check.variables, *map(shown, check.arguments))}
    exports = [pair for pair in environment.exports if pair[0] in checked | launch_plan.config.settings.env.vars.keys()]
    ending = "check_created_if_last" if launch_plan.stage.workers else "check_created"
    outputs = launch_plan.stage.outputs.values()
    return StageView(
        launch_plan=launch_plan._replace(checks=[check for check in left if check not in shared]),
        context=CheckContext(launch_plan.config.program.workdir, tuple(exports), bool(environment.set_up)),
        early_checks=early,
        shared_checks=shared,
        lanes=[",".join(map(str, lane)) for lane in lanes(launch_plan)],
        shared_exports=shared_exports if launch_plan.stage.workers else None,
        ending=ending
        if launch_plan.stage.creates and not runs_workers
        else command(words(*outputs), "check_outputs")
        if outputs
        else None,
        variables=sorted({name for one in (*launch_plan.upstream, launch_plan) for name in job_variables(one.config)}),
    )


def _is_settled_early(check: Check, launch_plan: LaunchPlan) -> bool:
    """Other nodes and containers have their own files, and a set-up may change the PATH and the variables."""
    if not check.early or launch_plan.layout.nodes > 1 or launch_plan.is_inside(check):
        return False
    is_plain_path = check.kind in _OF_A_PATH and not check.variables
    return is_plain_path or not launch_plan.environment.set_up
