"""Planning a pipeline: which stages run, the fingerprint of each, and what is checked before it."""

import fnmatch
import re
from collections.abc import Iterator

from expcompile.errors import ConfigError, Problem, UsageError, bad_input, did_you_mean
from expcompile.hydra_app.composition import composing_once
from expcompile.plan.fingerprint import fingerprint_of
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.planner import plan_one_launch
from expcompile.plan.launch.preflight_checks import Check, path_check, switched_on
from expcompile.plan.pipeline.banner import parameter_lines, stage_line
from expcompile.plan.pipeline.stages import Stage, read_stages, resolve_stage
from expcompile.plan.plan import Plan
from expcompile.plan.tasks import Task
from expcompile.resolve.config import ResolvedConfig, resolve
from expcompile.resolve.required_paths import NeededPath
from expcompile.settings.experiment_file import Document
from expcompile.yaml.words import shown, variables, word

# These differ from one job to the next, and do not change what a stage computes.
_OF_THE_JOB = re.compile(r"(SLURMD?|EXPCOMPILE|MASTER)_.*|TMPDIR|HOSTNAME")


@composing_once()
def plan_pipeline(document: Document, start: str | None, only: str | None, force: bool) -> Plan:
    whole = resolve(document)
    if whole.settings.launch.sweep:
        message = "a pipeline cannot have `sweep`: its points would write to the same `creates` paths and logs"
        raise bad_input("unsupported", message, whole.at("launch.sweep"), "Run it once for each value.")
    stages = read_stages(whole)
    names, named = [stage.keys.name for stage in stages], only or start
    if start and only:
        raise UsageError("give --from or --only, not both")
    if named and named not in names:
        hint = did_you_mean(named, names, f"There are {', '.join(names)}.")
        raise UsageError(f"there is no stage `{named}`. {hint}")
    chosen = [only] if only else names[names.index(named) if named else 0 :]
    planned = {name: launch_plan for name, launch_plan in _plan_stages(whole, stages).items() if name in chosen}

    launch_plans: list[LaunchPlan] = []
    notes = []
    for stage in stages:
        name = stage.keys.name
        if launch_plan := planned.get(name):
            checks = _checks(launch_plan, stage, list(planned.values())[len(launch_plans) :], launch_plans)
            launch_plans.append(launch_plan._replace(checks=switched_on(checks, launch_plan.config)))
            notes.append(stage_line(launch_plan, force))
        else:
            notes.append(f"stage {name}: {'left out' if stage.keys.when else 'skipped, since `when` is false'}")
    if not launch_plans:
        at = next((s.node.where("when") for s in stages if s.keys.name in chosen), whole.at("launch.stages"))
        raise bad_input("bad-stage", "no stage is left to run", at, "`when` is false for each that was chosen.")
    used = set(whole.env_read).union(*(launch_plan.config.env_read for launch_plan in launch_plans))
    tasks = list(_tasks(launch_plans))
    return Plan("pipeline", whole, launch_plans, tasks, None, (*parameter_lines(whole, used), *notes), force)


def _plan_stages(whole: ResolvedConfig, stages: list[Stage]) -> dict[str, LaunchPlan]:
    """Those that are switched on. Each fingerprint covers the stages before it, whose output it read."""
    planned = {}
    problems: list[Problem] = []
    fingerprint = ""
    upstream: tuple[LaunchPlan, ...] = ()
    for number, stage in enumerate(stages, 1):
        try:
            config, keys = resolve_stage(whole, stage)
            id = f"stage_{number}_{re.sub(r'[^A-Za-z0-9]', '_', keys.name)}"
            launch_plan = plan_one_launch(config, id, stage=keys, stage_node=stage.node)
        except ConfigError as error:
            problems += error.problems if stage.keys.when else ()
            continue
        # A stage that is switched off counts too, so that switching it off keeps the later fingerprints.
        fingerprint = fingerprint_of(fingerprint, launch_plan.fingerprint, stage.keys.workers)
        if stage.keys.when:
            planned[stage.keys.name] = launch_plan._replace(fingerprint=fingerprint, upstream=upstream)
        upstream += (launch_plan,)
    if problems:
        raise ConfigError(*dict.fromkeys(problems))
    return planned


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
