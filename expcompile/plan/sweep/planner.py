"""A sweep as a few steps and a table.

Plain numbers and words are left as holes that the script fills from the table, so a step is compiled once for
all of them. Any other value changes what is compiled, and gets a step of its own.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from expcompile.errors import Location, bad_input
from expcompile.hydra_app.composition import group_options, is_group
from expcompile.hydra_app.detection import HydraApp
from expcompile.plan.launch.directives import plan_directives
from expcompile.plan.launch.launch_plan import LaunchPlan, plan_step
from expcompile.plan.launch.program import SweepVariable
from expcompile.plan.plan import JobScript, Plan
from expcompile.plan.sweep.axes import AxisReader, swept_keys
from expcompile.plan.sweep.exclusions import exclusions
from expcompile.plan.sweep.hydra_sweep import (
    JOB_SLOTS,
    as_hydra_spells,
    before_sweeping,
    check_points,
    numbered,
    sweeper_axes,
)
from expcompile.plan.sweep.overrides import FILLED_META, is_fixed, may_sweep, read_overrides, restated
from expcompile.plan.sweep.points import Point, bare, combinations, point_id
from expcompile.plan.tasks import Task
from expcompile.resolve.config import ResolvedConfig, resolve
from expcompile.resolve.layers import stack
from expcompile.resolve.program import find_program
from expcompile.settings.experiment_file import Assignment, Document
from expcompile.settings.interpolation import NeedsValue
from expcompile.settings.meta_keys import Sweep
from expcompile.settings.sections import Record
from expcompile.yaml.nodes import Node, Scalar, Seq, find
from expcompile.yaml.words import Var, variables, word

MAX_STEPS = 2000


def plan_sweep(base: Document, overrides: Sequence[str], multirun: bool) -> Plan:
    """`base` has no overrides yet; with `multirun`, those that have several values become axes."""

    @cache
    def app() -> HydraApp:
        found = find_program(layers, [])
        return found.app if found.style == "hydra" else HydraApp()

    layers = stack(base.with_overrides([o for o in overrides if not (multirun and may_sweep(base, o))]))[0]
    interpolator = layers.early_reader().interpolator
    reader = AxisReader(lambda n: interpolator.follow(n, ("(sweep)",))[0], lambda key: group_options(app(), key))
    sweep: Sweep = layers.peek(Record(Sweep), "launch", "sweep") or Sweep()
    node = find(layers.meta, ("launch", "sweep"))
    at = node.at if node else Location(base.file)

    own = reader.of_file(sweep)
    own_keys = swept_keys(own)
    given, fixed = read_overrides(base, overrides, multirun, reader, own_keys)
    # An override takes its key out of the file's axes.
    named = {bare(override.partition("=")[0]) for override in overrides}
    axes = [*(rest for axis in own if (rest := axis.without(named)).keys), *given]
    document = base.with_overrides(fixed)._replace(overrides=tuple(overrides))
    if hydra := before_sweeping(document, axes):
        params = sweeper_axes(hydra, reader, named | set(map(bare, own_keys)), multirun)
        axes = [as_hydra_spells(axis, document) for axis in (*params, *axes)]
    keys = swept_keys(axes)
    if not own_keys and not multirun and not (hydra and hydra.params):
        raise bad_input("bad-sweep", "the sweep varies nothing", at, "Add `grid`, `zip`, `list` or `random`.")
    points = combinations(axes, exclusions(sweep.exclude, [*own_keys, *keys]), at)

    compiled = {key for key, where in keys.items() if _is_compiled(document, app, key, where)}
    names = _variable_names(keys)
    while True:
        try:
            plan = _tabulate(document, points(), names, compiled, at)
        except NeedsValue as need:
            compiled |= {key for key, name in names.items() if name == need.variable}
        else:
            if hydra:
                check_points(hydra, plan.launch_plans, multirun)
                plan = numbered(plan)
            whole = restated(document, named, given, is_hydra=plan.config.hydra is not None)
            return plan._replace(config=plan.config._replace(document=whole))


def _is_compiled(document: Document, app: Callable[[], HydraApp], key: str, at: Location) -> bool:
    meta = document.meta_key(key)
    if meta is None:
        return is_group(app(), bare(key))
    if is_fixed(meta):
        raise bad_input("bad-sweep", f"`{key}` is the same for a whole sweep", at, "Take it out of the sweep.")
    if isinstance(find(document.meta, meta[:-1]), Seq) and not find(document.meta, meta):
        fix = "Write it as a mapping, or sweep a content key that the list refers to."
        raise bad_input("bad-sweep", f"`{'.'.join(meta[:-1])}` is a list, which has no `{meta[-1]}`", at, fix)
    return meta[:2] not in FILLED_META or len(meta) < 3


def _variable_names(keys: Iterable[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for key in sorted(keys, key=bare):
        name = "point_" + re.sub(r"[^A-Za-z0-9]", "_", bare(key))
        while name in names.values():
            name += "_"
        names[key] = name
    return names


def _tabulate(
    document: Document, points: Iterable[Point], names: dict[str, str], compiled: set[str], at: Location
) -> Plan:
    # The points are sorted into kinds first, so that too many kinds are refused before any is compiled.
    kinds: dict[tuple[object, ...], tuple[int, Point, list[int]]] = {}
    rows: dict[str, tuple[int, str, tuple[str, ...], str]] = {}
    respelt: set[str] = set()  # keys with a number that OmegaConf writes otherwise than it was typed
    for point in points:
        if (id := point_id(point)) in rows:
            continue
        kind = tuple([(c.key, c.form) if c.form and c.key not in compiled else c.identity for c in point])
        if kind not in kinds:
            kinds[kind] = len(kinds), point, [index for index, part in enumerate(kind) if isinstance(part, tuple)]
            if len(kinds) > MAX_STEPS:
                message = f"the points need over {MAX_STEPS:,} separately compiled commands"
                fix = "Switches, lists, groups and resources multiply them; plain numbers and words do not."
                raise bad_input("too-large", message, at, fix)
        number, _, holes = kinds[kind]
        respelt.update([point[i].key for i in holes if point[i].node.text != str(point[i].node[0])])
        label, params = " ".join([c.label for c in point]) or "-", ",".join([c.param for c in point])
        rows[id] = number, label, tuple([point[i].node.text or "" for i in holes]), f"{{{params}}}"
    if not rows:
        raise bad_input("bad-sweep", "`exclude` leaves no point", at, "Exclude less.")

    steps: list[LaunchPlan] = []
    for _, point, holes in kinds.values():
        experiment, slots = _assemble(document, point, holes, names)
        for key in (key for key in respelt if f"${{{names[key].replace('_', ':', 1)}}}" in experiment.joined):
            raise NeedsValue(names[key])
        steps.append(plan_step(experiment, f"point_{len(steps) + 1}", slots))
        _require_early_values(steps[-1])
        if experiment.output_dir != steps[0].config.output_dir:
            fix = "Each point has a folder of its own already, which it sees as EXPCOMPILE_RUN_DIR."
            where = experiment.at("launch.output_dir", "launch.workdir")
            raise bad_input("bad-sweep", "the output folder must be the same for a whole sweep", where, fix)
    columns = [(step.id, step.fingerprint, str(step.gpus)) for step in steps]
    units = [Task(f"points/{id}", *columns[row[0]], *row[1:]) for id, row in rows.items()]
    return Plan("sweep", steps[0].config, steps, units, None)


def _require_early_values(step: LaunchPlan) -> None:
    """A hole cannot stand where the program is looked at, nor reach a check by way of `env.vars`."""
    program, checked = step.config.program, {name for check in step.checks for name in check.variables}
    early = [program.script or (), *(value for name, value in step.environment.exports if name in checked)]
    if needed := set(step.variable_names).intersection(variables([program.workdir, *early])):
        raise NeedsValue(min(needed))


def _assemble(
    document: Document, point: Point, holes: list[int], names: dict[str, str]
) -> tuple[ResolvedConfig, dict[str, SweepVariable]]:
    slots: dict[str, SweepVariable] = {}
    for index, item in enumerate(point):
        node: Node = item.node
        if index in holes:
            text = f"${{point:{names[item.key].removeprefix('point_')}}}"
            variable = Var(names[item.key], dashed=item.form.endswith("-"))
            slots[text] = SweepVariable(variable, item.form.startswith("text"), item.form.startswith("text word"))
            node = Scalar(text, text, node.at)
        if meta := document.meta_key(item.key):
            document = document.with_meta(meta, node)
        else:
            document = document._replace(content_overrides=(*document.content_overrides, Assignment(item.key, node)))
    provided = {text[2:-1]: word(slot.variable) for text, slot in slots.items()}
    experiment = resolve(document, provided)
    return experiment, slots | (JOB_SLOTS if experiment.hydra else {})


def sweep_parts(plan: Plan) -> list[JobScript]:
    """An array script for each distinct request."""
    sweep = plan.config.settings.launch.sweep or Sweep()
    pack = min(sweep.pack, sweep.max_parallel or sweep.pack, len(plan.tasks))
    jobs_at_once = sweep.max_parallel and sweep.max_parallel // pack
    parts: dict[str, JobScript] = {}
    for step in plan.launch_plans:
        settings = step.config.settings
        if pack > 1 and (step.srun or settings.launch.requeue):
            why = "use srun or several nodes" if step.srun else "requeue, since they share one job"
            at = step.config.at("launch.sweep.pack")
            raise bad_input("unsupported", f"packed points cannot {why}", at, "Remove `pack`.")
        directives = plan_directives(step.config, step.layout, step.gpus * pack)
        if "output" in directives and not settings.slurm.get("output"):
            directives["output"] = str(directives["output"]).removesuffix("%j.out") + "%A_%a.out"
        script = f"submit_{len(parts) + 1}.sh" if parts else "submit.sh"
        part = JobScript(script, [], directives, step.gpus * pack, "array", pack, jobs_at_once)
        request = repr((directives, step.gpus, step.environment.mask, settings.launch.requeue))
        parts.setdefault(request, part).launch_plans.append(step)
    return list(parts.values())
