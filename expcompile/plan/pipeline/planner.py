"""Planning a pipeline: which stages run, the fingerprint of each, and what is checked before it."""

import fnmatch
import re
from collections.abc import Callable, Iterator

from expcompile.errors import ConfigError, Problem, UsageError, bad_input, did_you_mean
from expcompile.hydra_app.composition import composing_once
from expcompile.plan.fingerprint import fingerprint_of
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.planner import plan_one_launch
from expcompile.plan.launch.preflight_checks import Check, path_check, switched_on
from expcompile.plan.launch.program import SweepVariables
from expcompile.plan.pipeline.banner import parameter_lines, stage_line
from expcompile.plan.pipeline.references import has_references, in_run_folder, with_folders
from expcompile.plan.pipeline.stages import Stage, read_stages, resolve_stage
from expcompile.plan.plan import Plan
from expcompile.plan.tasks import Task
from expcompile.resolve.config import ResolvedConfig, resolve
from expcompile.resolve.required_paths import NeededPath
from expcompile.settings.experiment_file import Document
from expcompile.yaml.words import shown, variables, word

# These differ from one job to the next, and do not change what a stage computes.
_OF_THE_JOB = re.compile(r"(SLURMD?|EXPCOMPILE|MASTER|point)_.*|TMPDIR|HOSTNAME")


@composing_once()
def plan_pipeline(document: Document, start: str | None, only: str | None, force: bool) -> Plan:
    whole = resolve(document)
    stages = read_stages(whole)
    if document.overrides:
        from expcompile.plan.pipeline.reach import refuse_unread

        refuse_unread(whole, stages)
    chosen = chosen_stages(stages, start, only)
    planned = [(stage, one) for stage, one in _plan_stages(whole, stages) if stage.keys.name in chosen]
    launch_plans = with_checks(whole, planned, [stage for stage in stages if stage.keys.name in chosen])
    lines = {stage.keys.name: stage_line(one, force) for stage, one in planned}
    notes = [
        lines.get(name := stage.keys.name)
        or f"stage {name}: {'left out' if stage.keys.when else 'skipped, since `when` is false'}"
        for stage in stages
    ]
    used = set(whole.env_read).union(*(launch_plan.config.env_read for launch_plan in launch_plans))
    tasks, values = list(_tasks(launch_plans)), parameter_lines(whole, used)
    is_graph = any(stage.keys.after is not None for stage in stages)
    graph = {stage.keys.name: stage.upstream for stage in stages} if is_graph else None
    return Plan("pipeline", whole, launch_plans, tasks, None, (*values, *notes), force, graph=graph)


def chosen_stages(stages: list[Stage], start: str | None, only: str | None) -> list[str]:
    names, named = [stage.keys.name for stage in stages], only or start
    if start and only:
        raise UsageError("give --from or --only, not both")
    if named and named not in names:
        hint = did_you_mean(named, names, f"There are {', '.join(names)}.")
        raise UsageError(f"there is no stage `{named}`. {hint}")
    return [only] if only else [s.keys.name for s in stages if not start or start in (s.keys.name, *s.upstream)]


def _plan_stages(whole: ResolvedConfig, stages: list[Stage]) -> list[tuple[Stage, LaunchPlan]]:
    """Those that are switched on."""
    found: dict[str, LaunchPlan] = {}
    fingerprints: dict[str, str] = {}
    problems: list[Problem] = []
    planned, folder_of = [], in_run_folder if has_references(whole) else None
    for stage in stages:
        name, launch_plan = stage.keys.name, None
        try:
            launch_plan = found[name] = plan_stage(whole, stages, stage, {}, folder_of)
        except ConfigError as error:
            problems += error.problems if stage.keys.when else ()
        fingerprints[name] = stage_fingerprint([fingerprints[parent] for parent in stage.parents], launch_plan)
        if launch_plan and stage.keys.when:
            upstream = tuple(found[other] for other in stage.upstream if other in found)
            planned.append((stage, launch_plan._replace(fingerprint=fingerprints[name], upstream=upstream)))
    if problems:
        raise ConfigError(*dict.fromkeys(problems))
    return planned


def plan_stage(
    whole: ResolvedConfig,
    stages: list[Stage],
    stage: Stage,
    sweep_variables: SweepVariables,
    folder_of: Callable[[str], str | None] | None,
) -> LaunchPlan:
    """`folder_of` gives the text for `${stage:NAME}`."""
    provided = {text[2:-1]: word(swept.variable) for text, swept in sweep_variables.items()}
    gathered: tuple[str, ...] = ()
    if folder_of and has_references(whole):
        document, gathered = with_folders(whole, stages, stage, folder_of)
        whole = resolve(document, provided)
        stage = read_stages(whole, provided, only=stage)[0]
    config, keys = resolve_stage(whole, stage, provided)
    id = f"stage_{stage.position + 1}_{re.sub(r'[^A-Za-z0-9]', '_', keys.name)}"
    # From here on, `gather` holds the stages whose folders it gets links to.
    return plan_one_launch(config, id, sweep_variables, keys.replace(gather=gathered), stage.node)


def stage_fingerprint(parents: list[str], launch_plan: LaunchPlan | None, point: str = "") -> str:
    """It covers the stages before it, whose output it read; also one that is switched off, which so changes none."""
    before = fingerprint_of(*sorted(parents)) if parents[1:] else "".join(parents)
    if not (launch_plan and launch_plan.stage):
        return before
    return fingerprint_of(before, launch_plan.fingerprint + point, launch_plan.stage.workers)


def with_checks(
    whole: ResolvedConfig, planned: list[tuple[Stage, LaunchPlan]], chosen: list[Stage]
) -> list[LaunchPlan]:
    if not planned:
        at = next((stage.node.where("when") for stage in chosen), whole.at("launch.stages"))
        raise bad_input("bad-stage", "no stage is left to run", at, "`when` is false for each that was chosen.")
    creating = [(stage.position, one) for stage, one in planned if one.stage and one.stage.creates]
    launch_plans = []
    for stage, launch_plan in planned:
        earlier = [one for position, one in creating if position < stage.position]
        checks = _checks(launch_plan, stage, [one for _, one in creating[len(earlier) :]], earlier)
        launch_plans.append(launch_plan._replace(checks=switched_on(checks, launch_plan.config)))
    return launch_plans


def _checks(
    launch_plan: LaunchPlan, stage: Stage, still_to_run: list[LaunchPlan], earlier: list[LaunchPlan]
) -> list[Check]:
    """What a stage still to run creates is not asked for; what an earlier one does, not before the start."""
    assert launch_plan.stage
    kept = [c for c in launch_plan.checks if c.kind not in ("path", "pattern") or not _overlaps(c, still_to_run)]
    checks = [check._replace(early=False) if _overlaps(check, earlier) else check for check in kept]
    checks += [path_check(NeededPath(path, "job", stage.node.where("needs"))) for path in launch_plan.stage.needs]
    for key, paths in (("creates", launch_plan.stage.creates), ("log_dir", [launch_plan.stage.log_dir or ()])):
        names = (name for name in variables(paths) if not _OF_THE_JOB.fullmatch(name))
        checks += [Check("variables", (word(name),), stage.node.where(key)) for name in names]
    return checks


def _overlaps(check: Check, stages: list[LaunchPlan]) -> bool:
    """Whether the check is of a path that one of these stages creates, that lies in one, or that holds one."""
    if check.kind not in ("path", "pattern", "script", "program", "image", "mount"):
        return False
    created = (path for one in stages if one.stage for path in one.stage.creates)
    path, others = shown(check.arguments[0]).rstrip("/"), [shown(other).rstrip("/") for other in created]
    if check.kind == "pattern" and fnmatch.filter(others, re.sub(r"(?<!\$)\{.*?\}", "*", path)):
        return True
    return any(f"{path}/".startswith(f"{other}/") or other.startswith(f"{path}/") for other in others)


def _tasks(launch_plans: list[LaunchPlan]) -> Iterator[Task]:
    for launch_plan in launch_plans:
        assert launch_plan.stage
        name, workers = launch_plan.stage.name, launch_plan.stage.workers
        folder, shared = f"stages/{name}", (launch_plan.id, launch_plan.fingerprint, str(launch_plan.gpus))
        after = tuple(f"stages/{earlier.stage.name}" for earlier in launch_plan.upstream if earlier.stage)
        if not workers:
            yield Task(folder, *shared, name, after=after)
        for id in map(str, range(workers or 0)):
            yield Task(f"{folder}/worker_{id}", *shared, f"{name} worker {id}", (id,), parent=folder, after=after)
