"""Reading a pipeline's stages. Each is the file's settings with the stage's own laid over them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from expcompile.errors import Problem, bad_input, did_you_mean
from expcompile.plan.pipeline.allocation import inherited_options
from expcompile.plan.pipeline.workers import WORKER, WORKER_VARIABLES
from expcompile.resolve.config import ResolvedConfig, resolve
from expcompile.resolve.layers import DEFAULT, merge_layers
from expcompile.settings.experiment_file import Document, tidy_meta
from expcompile.settings.field_types import Reader, Text
from expcompile.settings.interpolation import Interpolator
from expcompile.settings.meta_keys import ALTERNATIVES, JobSettings, StageLaunch, StageOnly
from expcompile.settings.sections import Record
from expcompile.yaml.nodes import Map, Seq, child, dotted, from_python, with_value
from expcompile.yaml.words import Word, absolute, variables

MAX_STAGES = 200
MAX_WORKERS = 100_000
_KEYS = (*StageOnly.fields, *StageLaunch.fields, *JobSettings.fields)


class Stage(NamedTuple):
    keys: StageOnly
    node: Map  # as it was written
    position: int
    upstream: tuple[str, ...] = ()  # all that it waits for, in the file's order
    parents: tuple[str, ...] = ()  # those of them that no other of them waits for

    @property
    def gathers(self) -> bool:
        return [key.lower() for key in self.keys.gather] not in ([], ["false"])


def read_stages(
    whole: ResolvedConfig, provided: Mapping[str, Word] | None = None, only: Stage | None = None
) -> list[Stage]:
    """`only` is one to read again, from a document with other values."""
    listed, at = whole.settings.launch.stages, whole.at("launch.stages")
    if not isinstance(listed, Seq):
        raise bad_input("wrong-type", "`launch.stages` must be a list", at, "Start each stage with `- name:`.")
    if len(listed.items) > MAX_STAGES:
        raise bad_input("too-large", f"a pipeline has at most {MAX_STAGES} stages", at, "Use `workers` for shards.")
    interpolator = Interpolator(whole.root, {**WORKER, **(provided or {})})
    reader = Reader(interpolator)
    stages: list[Stage] = []
    for index, item in [(only.position, listed.items[only.position])] if only else enumerate(listed.items):
        name = ("launch", "stages", index)
        node, path = interpolator.follow(item, (*whole.document.meta_path, *name))
        if not isinstance(node, Map):
            raise bad_input("wrong-type", "a stage must be a mapping", node.at, "Give it `name` and `script`.")
        for key in node.without(*_KEYS).entries:
            fix = did_you_mean(str(key), _KEYS, f"A stage's keys are {', '.join(_KEYS)}.")
            fix = "Write its keys directly in the stage." if key == "launch" else fix
            reader.problems.append(Problem("unknown-key", f"unknown key `{key}` in a stage", node.where(key), fix))
        if keys := reader.read(Record(StageOnly, required=("name",)), node.only(*StageOnly.fields), dotted(name), path):
            stage = only._replace(keys=keys, node=node) if only else _after(Stage(keys, node, index), stages)
            reader.problems += _faults(stage, stages) + ([] if only else _unknown_names(stage, stages, listed))
            stages.append(stage)
    reader.raise_problems()
    if sum(stage.keys.workers or 0 for stage in stages) > MAX_WORKERS:
        raise bad_input("too-large", f"a pipeline has at most {MAX_WORKERS:,} workers in all", at, "Use larger shards.")
    whole.env_read.update(interpolator.env_read)
    return stages


def _after(stage: Stage, earlier: list[Stage]) -> Stage:
    named = [one for one in earlier if stage.keys.after is None or one.keys.name in stage.keys.after]
    implied = {name for one in named for name in one.upstream}
    parents = tuple(one.keys.name for one in named if one.keys.name not in implied)
    upstream = tuple(one.keys.name for one in earlier if one.keys.name in implied or one.keys.name in parents)
    return stage._replace(upstream=upstream, parents=parents)


def _unknown_names(stage: Stage, earlier: list[Stage], listed: Seq) -> list[Problem]:
    """A stage can wait only for those above it, so there is no cycle."""
    names, problems = [one.keys.name for one in earlier], []
    for name in (name for name in stage.keys.after or () if name not in names):
        message = f"`after` names `{name}`, which is no stage"
        fix = did_you_mean(name, names, f"Before it come: {', '.join(names) or 'none'}.")
        if any(getattr(child(item, "name"), "text", None) == name for item in listed.items):
            message = f"`{stage.keys.name}` cannot wait for `{name}`, which does not come before it"
            fix = "List each stage below those that it waits for. Stages cannot wait for each other in a cycle."
        problems.append(Problem("bad-stage", message, stage.node.where("after"), fix))
    return problems


def _faults(stage: Stage, earlier: list[Stage]) -> list[Problem]:
    keys, node = stage.keys, stage.node
    faults = []
    is_taken = any(other.keys.name == keys.name for other in earlier)
    if is_taken or not re.fullmatch(r"\w[\w.-]{0,47}", keys.name):
        fix = "Give each stage a name of its own: up to 48 letters, digits, `_`, `-` and `.`."
        faults.append(("name", f"`{keys.name}` cannot name {'two stages' if is_taken else 'a stage'}", fix))
    for key in ("gpu_ids", "max_parallel", "log_dir"):
        if getattr(keys, key) and "workers" not in node.entries:
            faults.append((key, f"`{key}` is for a stage with `workers`", "Add `workers`, or remove it."))
    for path in (path for path in keys.outputs.values() if not path or path[0] in "/~" or ".." in path.split("/")):
        faults.append(
            ("outputs", f"`{path or ''}` is not in the stage's folder", "Use `creates` for a path elsewhere.")
        )
    for key in (key for key in ("creates", "workers") if keys.outputs and getattr(keys, key)):
        fix = f"Later stages can name a path as ${{stage:{keys.name}}}/PATH, or by a key of the content."
        faults.append(("outputs", f"a stage with `{key}` cannot have `outputs`", fix))
    shared = {"creates": keys.creates, "log_dir": [keys.log_dir or ()], "needs": () if keys.workers else keys.needs}
    for key, paths in shared.items():
        if WORKER_VARIABLES.intersection(variables(paths)):
            fix = "Name a path that is the same for the whole stage. expcompile records each worker's end by itself."
            faults.append((key, f"`{key}` is about the whole stage, so `${{worker:...}}` has no value there", fix))
    return [Problem("bad-stage", message, node.where(key), fix) for key, message, fix in faults]


def resolve_stage(
    whole: ResolvedConfig, stage: Stage, provided: Mapping[str, Word] | None = None
) -> tuple[ResolvedConfig, StageOnly]:
    """The stage as an experiment of its own, and its keys with their paths made absolute."""
    keys = stage.keys
    config = resolve(stage_document(whole, stage), {**(provided or {}), **(WORKER if keys.workers else {})})
    workdir, paths = config.program.workdir, config.paths
    if workdir != whole.program.workdir:  # the file's own paths stay relative to the file's folder
        places = {needed.at for needed in whole.paths}
        paths = [*whole.paths, *(needed for needed in paths if needed.at not in places)]
    settings = config.settings.replace(slurm=inherited_options(whole, config))
    keys = keys.replace(
        creates=tuple(absolute(path, workdir) for path in keys.creates),
        needs=tuple(absolute(path, workdir) for path in keys.needs),
        log_dir=keys.log_dir and absolute(keys.log_dir, workdir),
    )
    return config._replace(settings=settings, paths=paths, output_dir=whole.output_dir), keys


def stage_document(whole: ResolvedConfig, stage: Stage) -> Document:
    own = with_value(tidy_meta(stage.node.only(*JobSettings.fields)), ["launch"], stage.node.only(*StageLaunch.fields))
    inherited = with_value(whole.document.meta, ["launch"], _inherited_launch(whole, stage))
    meta = merge_layers([inherited, own], (*ALTERNATIVES, ("launch", ("args",))), null_counts=True)
    # A stage's paths to check add to the file's.
    lists = [node for layer in (inherited, own) if (node := layer.section("launch").entries.get("preflight"))]
    if len(lists) > 1:
        items = [item for node in lists for item in (node.items if isinstance(node, Seq) else [node])]
        meta = with_value(meta, ["launch", "preflight"], Seq(items, lists[-1].at))
    return whole.document._replace(meta=meta, is_stage=True)


def _inherited_launch(whole: ResolvedConfig, stage: Stage) -> Map:
    launch, file = whole.document.meta.section("launch"), whole.settings.launch
    values: dict[str, object] = {}
    if stage.keys.workers:
        # The file's counts describe a whole job. A worker is one process unless its stage says otherwise.
        values |= {"num_nodes": 1, "procs_per_node": None, "launcher": "python"}
        values["num_gpus"] = int(bool(file.num_gpus or stage.keys.gpu_ids))
    device = stage.node.entries.get("device")
    named = device and Reader(Interpolator(whole.root)).read(Text(), device, "device", ("device",))
    if (named or file.device).lower() == "cpu" and (named or stage.keys.workers):
        values["num_gpus"] = 0
    for key, value in values.items():
        launch = with_value(launch, [key], from_python(value, DEFAULT))
    return launch
