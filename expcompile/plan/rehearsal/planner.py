"""From a plan to its rehearsal's: one job of few nodes, with one point of a sweep or a whole pipeline in it."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from expcompile.errors import ConfigError, Location, bad_input
from expcompile.plan.launch.directives import Directives
from expcompile.plan.launch.environment import SetUp
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.planner import plan_one_launch
from expcompile.plan.plan import JobScript, Plan
from expcompile.plan.planner import slurm_job_scripts
from expcompile.plan.rehearsal import isolation
from expcompile.plan.rehearsal.isolation import Value
from expcompile.plan.tasks import Task
from expcompile.resolve.config import ResolvedConfig, resolve
from expcompile.settings.experiment_file import Assignment, Document, override_location, tidy_meta
from expcompile.settings.interpolation import NeedsValue
from expcompile.settings.meta_keys import Rehearsal
from expcompile.settings.sbatch_options import Options, clock, seconds
from expcompile.yaml.nodes import KeyPath, Map, Seq, dotted, find, from_python, merged, strings, undotted, with_value
from expcompile.yaml.references import escape
from expcompile.yaml.words import Word, expanded, shown, word

MAX_NODES = 2
VARIABLE = "EXPCOMPILE_REHEARSAL"  # holds the folder that its output is moved to
_GRACE = 120  # seconds of Slurm's limit beyond the rehearsal's time, in which to start and to stop
_OF_THE_REAL_JOB = ("begin", "deadline", "hold", "mail-type", "output", "error", "signal", "time-min", "nodelist")
_PLACE = ("partition", "qos", "account", "constraint")
_USUAL_OUTPUT = ("checkpoints", "ckpts", "logs", "lightning_logs", "results", "runs", "output", "out", "mlruns")
_UNDER_A_KEY = re.compile(r"\$\{([a-z][\w.]*)\}(/[^$]*|)")
_FOR_THE_PROGRAM = ("launch.args", "launch.command", "env.vars")
_FOR_A_STAGE = ("args", "command", "env.vars", "creates", "needs")


class RehearsalPlan(NamedTuple):
    plan: Plan
    job: JobScript
    seconds: int  # after which it has passed
    folders: list[str]  # to make before it starts
    notes: list[str]


def settings_of(plan: Plan) -> Rehearsal:
    return plan.config.settings.launch.rehearsal or Rehearsal()


def plan_rehearsal(real: Plan, folder: str, place: Options, max_nodes: int = MAX_NODES) -> RehearsalPlan:
    """`folder` takes the output that is not in its run folder. `place` has the options of a debug partition or QOS."""
    if real.study:
        chain, has_checks = real.study.first_chain(), any(one.checks for one in real.launch_plans)
        real = chain._replace(
            launch_plans=[one if has_checks else one._replace(checks=[]) for one in chain.launch_plans]
        )
    config, own = real.config, settings_of(real)
    if real.loops:
        raise bad_input("unsupported", "a shell file cannot be rehearsed", config.at("launch.rehearsal"))
    lines = {override_location(text): f"launch.rehearsal.overrides.{n}" for n, text in enumerate(own.overrides)}
    try:
        return _planned(real, own, folder, place, max_nodes)
    except NeedsValue:
        message = "an override of the rehearsal needs the value of a swept key"
        raise bad_input("unsupported", message, config.at("launch.rehearsal"), "Write the value itself.") from None
    except ConfigError as error:
        problems = (
            problem._replace(
                message=f"in the rehearsal, {problem.message}",
                at=config.at(lines[problem.at], "launch.rehearsal.overrides") if problem.at in lines else problem.at,
            )
            for problem in error.problems
        )
        raise type(error)(*problems) from None


def _planned(real: Plan, own: Rehearsal, folder: str, place: Options, max_nodes: int) -> RehearsalPlan:
    at = real.config.at("launch.rehearsal.time", "launch.rehearsal")
    time = seconds(own.time) or math.inf
    limit = seconds(str(own.slurm.get("time") or "")) or time + _GRACE
    if math.isinf(time) or limit <= time:
        fix = "Give `time` a length such as 5m. Slurm's limit is two minutes more, unless you set a longer one."
        raise bad_input("bad-value", "`time` must be above zero, and below Slurm's time limit", at, fix)
    point = _first_point(real)
    provided = provided_by(point)
    document = _smaller(real, real.config if real.stages else point.config, max_nodes, at)
    options = {"time": clock(limit), **({"reservation": None} if place else {}), **place}
    for option, value in options.items():
        document = document.with_meta(("slurm", option), from_python(_escaped(value), at))
    slurm = real.config.meta.section("launch").section("rehearsal").only("slurm")
    document = document._replace(meta=merged(document.meta, tidy_meta(slurm))).with_overrides(own.overrides)
    document, folders, notes = _isolated(resolve(document, provided), real, folder, max_nodes)

    if real.stages:
        plan = _pipeline(document, real, folder)
    else:
        launch_plan = plan_one_launch(resolve(document, provided), point.id, point.sweep_variables)
        if real.is_swept and launch_plan.config.hydra:
            from datetime import datetime

            from expcompile.plan.sweep.hydra_time import at_time

            launch_plan = at_time(launch_plan, datetime.now())
        first = Task(*real.tasks[0])  # a search's trial becomes a plain point, with the values of its example
        task = first._replace(fingerprint=launch_plan.fingerprint, gpus=str(launch_plan.gpus))
        plan = Plan(real.kind, launch_plan.config, [launch_plan], [task], config_folders=real.config_folders)
    plan = plan._replace(launch_plans=list(map(_in_its_copy, plan.launch_plans)))
    if not any(one.checks for one in real.launch_plans):
        plan = plan._replace(launch_plans=[one._replace(checks=[]) for one in plan.launch_plans])
    job = slurm_job_scripts(plan, chained=False)[0]
    return RehearsalPlan(plan, job._replace(directives=_directives(job, own, limit)), int(time), folders, notes)


def provided_by(point: LaunchPlan) -> dict[str, Word]:
    return {text[2:-1]: word(swept.variable) for text, swept in point.sweep_variables.items()}


def _escaped(value: Any) -> Any:
    return escape(value) if isinstance(value, str) else value


def _directives(job: JobScript, own: Rehearsal, limit: float) -> Directives:
    kept = {name: value for name, value in job.directives.items() if name not in _OF_THE_REAL_JOB or name in own.slurm}
    name = own.slurm.get("job-name") or f"{kept.get('job-name', 'experiment')}.rehearsal"
    return kept | {"job-name": name, "time": clock(limit)}


def _smaller(real: Plan, config: ResolvedConfig, max_nodes: int, at: Location) -> Document:
    meta = with_value(config.document.meta, ("launch", "requeue"), from_python(False, at))
    meta = on_fewer_nodes(meta, ("launch",), config, max_nodes)
    if real.stages:
        from expcompile.plan.pipeline.stages import read_stages

        planned = {one.stage.name: one for one in real.stages if one.stage}
        stages = []
        for keys, node, *_ in read_stages(config):
            node = merged(node.without("gpu_ids", "log_dir", "slurm"), tidy_meta(node.only("slurm")))
            node = with_value(node, ("slurm", "time"), None)
            node = with_value(node, ["max_parallel"], from_python(1, at)) if keys.workers else node
            if keys.name in planned:
                stages.append(on_fewer_nodes(node, (), planned[keys.name].config, max_nodes))
            else:
                stages.append(with_value(node, ["when"], from_python(False, at)))
        meta = with_value(meta, ("launch", "stages"), Seq([*stages], at))
        largest = max(real.stages, key=lambda one: (one.gpus, one.layout.nodes))
        for option in filter(largest.directives.get, _PLACE):
            meta = with_value(meta, ("slurm", option), from_python(_escaped(largest.directives[option]), at))
    return config.document._replace(meta=meta)


def on_fewer_nodes(meta: Map, launch: KeyPath, config: ResolvedConfig, most: int) -> Map:
    """Each node keeps its share of what is counted for the whole job."""
    nodes = config.settings.launch.num_nodes
    if nodes <= most:
        return meta
    meta = with_value(meta, (*launch, "num_nodes"), from_python(most, config.at("launch.num_nodes")))
    for option in ("nodes", "nodelist"):
        meta = with_value(meta, ("slurm", option), None)
    for option in ("ntasks", "gpus"):
        if total := re.fullmatch(r"(.*?)(\d+)", str(config.settings.slurm.get(option))):
            share = f"{total[1]}{math.ceil(int(total[2]) * most / nodes)}"
            meta = with_value(meta, ("slurm", option), from_python(share, config.at(f"slurm.{option}")))
    return meta


def _stage_places(document: Document) -> list[KeyPath]:
    stages = None if document.is_stage else find(document.meta, ("launch", "stages"))
    return [("launch", "stages", index) for index in range(len(stages.items))] if isinstance(stages, Seq) else []


def program_values(config: ResolvedConfig) -> list[Value]:
    """Each path starts with `content` or `meta`."""
    meta, places = config.document.meta, _stage_places(config.document)
    parts = [*map(undotted, _FOR_THE_PROGRAM), *((*place, *undotted(key)) for place in places for key in _FOR_A_STAGE)]
    trees = {("content",): _content(config), **{("meta", *part): find(meta, part) for part in parts}}
    return [value for path, tree in trees.items() if tree for value in isolation.values_in(tree, path)]


def node_counts(values: list[Value], before: int, now: int) -> dict[KeyPath, Any]:
    """For a program that is told the number of nodes, as Lightning is."""
    told = (value for value in values if value.name in ("num_nodes", "nnodes") and value.text == str(before))
    return {value.path: f"{value.head}{now}" if value.head else now for value in told if before != now}


def _isolated(config: ResolvedConfig, real: Plan, folder: str, most: int) -> tuple[Document, list[str], list[str]]:
    """The document with output and trackers of its own, the folders that it needs, and a note on what has moved."""
    document, workdir, at = config.document, expanded(config.program.workdir), real.config.at("launch.rehearsal")
    keys = (override.partition("=")[0].lstrip("+~") for override in settings_of(real).overrides)
    named = {".".join(["meta", *meta]) if (meta := document.meta_key(key)) else f"content.{key}" for key in keys}
    values = [value for value in program_values(config) if dotted(value.path) not in named]
    created = list(_created(values, _content(config), real)) if real.stages else None
    moved = list(isolation.moved_outputs(values, folder, workdir, created))
    changes = {value.path: value.head + new for value, new in moved} | dict(isolation.without_trackers(values, folder))
    counts = [one.layout.nodes for one in real.launch_plans] if real.stages else [_first_point(real).layout.nodes]
    changes |= node_counts(
        values, max(counts), min(max(counts), most) if real.stages else config.settings.launch.num_nodes
    )
    for name, text in (isolation.tracker_variables(folder) | {VARIABLE: folder}).items():
        for place in () if f"meta.env.vars.{name}" in named else ((), *_stage_places(document)):
            changes[("meta", *place, "env", "vars", name)] = escape(text)
    names = ", ".join(f"`{name}`" for name in dict.fromkeys(value.name for value, _ in moved if value.name))
    notes = [f"the rehearsal's {names} will lie in {folder}"] if names else []
    return changed(document, changes, at), list(isolation.folders_to_make(moved, workdir)), notes


def _first_point(real: Plan) -> LaunchPlan:
    return next(one for one in real.launch_plans if one.id == real.tasks[0].launch_id)


def _content(config: ResolvedConfig) -> Map:
    """As far as it is known, with the folders that Hydra itself was given."""
    if not (hydra := config.hydra):
        return config.content
    content = hydra.composed or hydra.content.without("defaults", "hydra")
    from expcompile.plan.launch.hydra_command import given_setting

    for key in ("hydra.run.dir", "hydra.sweep.dir"):
        if text := given_setting(hydra, key):
            content = with_value(content, undotted(key), from_python(text, hydra.at))
    return content


def _created(values: list[Value], content: Map, real: Plan) -> Iterator[str]:
    """The `creates` paths that a program is told, or the new folders that they lie in. Any other cannot be moved."""
    told = {os.path.normpath(value.text) for value in values if value.path[4:5] not in (("creates",), ("needs",))}
    paths = [expanded(path) for one in real.stages if one.stage for path in one.stage.creates]
    for value in (value for value in values if value.path[0] == "meta" and value.path[4:5] == ("creates",)):
        text = value.text
        if (under := _UNDER_A_KEY.fullmatch(value.text)) and (node := find(content, undotted(under[1]))):
            folders = (path.removesuffix(under[2]) for path in paths if under[2] and path.endswith(under[2]))
            text = text if any(map(os.path.exists, folders)) else node.text or text  # one that exists may hold inputs
        if os.path.normpath(text) in told and "EXPCOMPILE_" not in text:
            yield text


def changed(document: Document, changes: Mapping[KeyPath, Any], at: Location) -> Document:
    for (part, *path), value in changes.items():
        node = from_python(value, at)
        if part == "meta":
            document = document._replace(meta=with_value(document.meta, path, node))
        elif all(re.fullmatch(r"[\w-]+", str(key)) for key in path):
            assignment = Assignment(f"++{dotted(tuple(path))}", node)
            document = document._replace(content_overrides=(*document.content_overrides, assignment))
        elif find(document.content, path):  # no override can name a key with a dot in it
            document = document._replace(content=with_value(document.content, path, node))
    return document


def _pipeline(document: Document, real: Plan, folder: str) -> Plan:
    """A stage never makes what the real one would then take for finished work."""
    from expcompile.plan.pipeline.planner import plan_pipeline

    plan = plan_pipeline(document, None, None, False)
    for one in plan.stages:
        assert one.stage and one.stage_node
        for path in map(shown, one.stage.creates):
            if re.match(rf"(\$\{{EXPCOMPILE_(RUN|UNIT)_DIR\}}|{re.escape(folder)})/", path) and "/../" not in path:
                continue
            texts = (node.text for _, node in strings(one.stage_node.only("creates")))
            key = next((found[1] for text in texts if (found := _UNDER_A_KEY.fullmatch(text))), "KEY")
            switch = dotted((*document.meta_path, "launch", "stages", one.stage.name, "when"))
            fix = (
                f"Add one of these to `launch.rehearsal.overrides`, to move it or to leave the stage out:\n"
                f"  {key}=${{EXPCOMPILE_RUN_DIR}}/{key.lower()}\n  {switch}=false"
            )
            message = f"the stage `{one.stage.name}` would create {path}, as the real one does"
            raise bad_input("conflict", message, one.stage_node.where("creates"), fix)
    return plan._replace(config_folders=real.config_folders)


def _in_its_copy(launch_plan: LaunchPlan) -> LaunchPlan:
    """It works in its snapshot, where new files stay. Usual output folders are empty there, unless it reads them."""
    config = launch_plan.config
    if config.settings.launch.snapshot is False:
        return launch_plan
    workdir = expanded(config.program.workdir)
    paths = [*(value.text for value in program_values(config)), *(expanded(needed.path) for needed in config.paths)]
    tops = {os.path.normpath(path).removeprefix(f"{workdir}/").partition("/")[0] for path in paths}
    emptied = [name for name in _USUAL_OUTPUT if name not in tops and os.path.isdir(f"{workdir}/{name}")]
    emptied = [name for name in emptied if not any(Path(workdir, name).glob("*.py"))]
    first = SetUp("code", word(" ".join(["work_in_copy", *emptied])))
    environment = launch_plan.environment
    return launch_plan._replace(environment=environment._replace(set_up=[first, *environment.set_up]))
