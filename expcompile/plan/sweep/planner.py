"""A sweep as a few launch plans and a table.

Plain numbers and words become shell variables that the script fills from the table, so one launch plan serves them
all. Any other value changes what is compiled, and gets a launch plan of its own.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from expcompile.errors import ConfigError, Location, bad_input
from expcompile.hydra_app.composition import composing_once, group_options, is_group
from expcompile.hydra_app.detection import HydraApp
from expcompile.plan.launch.directives import plan_directives
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.planner import plan_one_launch
from expcompile.plan.launch.program import SweepVariable
from expcompile.plan.plan import JobScript, Plan
from expcompile.plan.sweep.axes import AxisReader, swept_keys
from expcompile.plan.sweep.exclusions import exclusions
from expcompile.plan.sweep.hydra_sweep import (
    JOB_VARIABLES,
    as_hydra_spells,
    before_sweeping,
    check_points,
    numbered,
    sweeper_axes,
)
from expcompile.plan.sweep.overrides import FILLED_META, is_fixed, keys_set_by, may_sweep, read_overrides, restated
from expcompile.plan.sweep.points import Axis, Point, bare, combinations, point_id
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

MAX_LAUNCH_PLANS = 2000
PointPlanner = Callable[[Document, Iterable[Point], dict[str, str], set[str], Location], Plan]


@composing_once()
def plan_sweep(
    base: Document, overrides: Sequence[str], multirun: bool, plan_points: PointPlanner | None = None
) -> Plan:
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
    given, fixed = read_overrides(base, overrides, multirun, reader, own)
    # An override takes its key out of the file's axes.
    named = {key for override in overrides for key in keys_set_by(override)}
    axes = [*(rest for axis in own if (rest := axis.without(named)).keys), *given]
    document = written = base.with_overrides(fixed)._replace(overrides=tuple(overrides))
    space = None
    if sweep.search and plan_points:
        message = "a pipeline cannot be searched, since its stages are queued before a trial has values"
        raise bad_input("unsupported", message, at, "Draw the points with `random`, or search with one stage.")
    if sweep.search:
        from expcompile.plan.sweep.search import SearchSpace

        space = SearchSpace(sweep, reader, named, at)
        own_keys = swept_keys([*own, Axis(space.keys, 1, list)])
    _refuse_hidden_changes(base, [*axes, Axis(space.keys, 1, list)] if space else axes)
    if hydra := before_sweeping(document, axes):
        params = sweeper_axes(hydra, reader, named | set(map(bare, own_keys)), multirun)
        axes = [as_hydra_spells(axis, document) for axis in (*params, *axes)]
    keys = swept_keys(axes)
    if not own_keys and not multirun and not (hydra and hydra.params):
        raise bad_input("bad-sweep", "the sweep varies nothing", at, "Add `grid`, `zip`, `list` or `random`.")
    if space:
        document, keys = space.prepare(document, axes, hydra), keys | space.keys
    points = combinations(axes, exclusions(sweep.exclude, [*own_keys, *keys]), at)

    compiled = {key for key, where in keys.items() if _is_compiled(document, app, key, where)}
    names = variable_names(keys)
    while True:
        try:
            chosen = space.points(compiled) if space else points()
            plan = (plan_points or _plan_points)(document, chosen, names, compiled, at)
        except NeedsValue as need:
            compiled |= {key for key, name in names.items() if name == need.variable}
        else:
            if hydra:
                check_points(hydra, plan.launch_plans, multirun)
                plan = numbered(plan)
            if space:
                plan = space.as_trials(plan, names, compiled)
                if sweep_job_scripts(plan)[1:]:
                    message = "a trial's resources cannot be searched, since it is queued before it has values"
                    raise bad_input("bad-sweep", message, at, "Run a search for each set of resources.")
            whole = restated(written, named, given, is_hydra=plan.config.hydra is not None)
            return plan._replace(config=plan.config._replace(document=whole))


def _refuse_hidden_changes(document: Document, axes: Iterable[Axis]) -> None:
    """A file wins over its bases, but no point would get its value for a key that one of them sweeps."""
    files = [*document.bases, document.file]
    for axis, key, swept_at in ((one, *entry) for one in axes for entry in one.keys.items()):
        at = document.over_a_sweep.get(bare(key))
        is_below = at and swept_at.file in files[: files.index(at.file)]
        if at and is_below and all(any(cell.key == key for cell in row) for row in axis.rows()):
            message = f"{swept_at.file} sweeps `{bare(key)}`, so no point would get this value"
            fix = "Give it under `launch.sweep` here, or as an override. `sweep: null` drops the sweep."
            raise bad_input("bad-sweep", message, at, fix)


def _is_compiled(document: Document, app: Callable[[], HydraApp], key: str, at: Location) -> bool:
    meta = document.meta_key(key)
    if meta is None:
        return is_group(app(), bare(key))
    if is_fixed(meta):
        raise bad_input("bad-sweep", f"`{key}` is the same for a whole sweep", at, "Take it out of the sweep.")
    if isinstance(find(document.meta, meta[:-1]), Seq) and not find(document.meta, meta):
        fix = "Write it as a mapping, or sweep a content key that the list refers to."
        raise bad_input("bad-sweep", f"`{'.'.join(meta[:-1])}` is a list, which has no `{meta[-1]}`", at, fix)
    if meta[:2] == ["launch", "stages"]:
        meta = meta[3:] if meta[3] == "env" else ["launch", *meta[3:]]
    return meta[:2] not in FILLED_META or len(meta) < 3


def variable_names(keys: Iterable[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for key in sorted(keys, key=bare):
        name = "point_" + re.sub(r"[^A-Za-z0-9]", "_", bare(key))
        while name in names.values():
            name += "_"
        names[key] = name
    return names


def _plan_points(
    document: Document, points: Iterable[Point], names: dict[str, str], compiled: set[str], at: Location
) -> Plan:
    # The points are sorted into kinds first, so that too many kinds are refused before any is compiled.
    kinds: dict[tuple[object, ...], tuple[int, Point, list[int]]] = {}
    rows: dict[str, tuple[int, str, tuple[str, ...], str]] = {}
    respelt: set[str] = set()  # keys with a number that OmegaConf writes otherwise than it was typed
    for point in points:
        if (id := point_id(point)) in rows:
            refuse_second_word(point, rows[id][1])
            continue
        kind = tuple([(c.key, c.form) if c.form and c.key not in compiled else c.identity for c in point])
        if kind not in kinds:
            kinds[kind] = len(kinds), point, [index for index, job in enumerate(kind) if isinstance(job, tuple)]
            if len(kinds) > MAX_LAUNCH_PLANS:
                raise too_many_kinds(at)
        number, _, filled = kinds[kind]
        respelt.update([point[i].key for i in filled if point[i].node.text != str(point[i].node[0])])
        label, params = " ".join([c.label for c in point]) or "-", ",".join([c.param for c in point])
        rows[id] = number, label, tuple([point[i].node.text or "" for i in filled]), f"{{{params}}}"
    if not rows:
        raise bad_input("bad-sweep", "`exclude` leaves no point", at, "Exclude less.")

    launch_plans: list[LaunchPlan] = []
    for _, point, filled in kinds.values():
        config, sweep_variables = _resolve_point(document, point, filled, names)
        launch_plans.append(one := plan_one_launch(config, f"point_{len(launch_plans) + 1}", sweep_variables))
        require_known_values(one, {names[key] for key in respelt})
        if config.output_dir != launch_plans[0].config.output_dir:
            fix = "Each point has a folder of its own already, which it sees as EXPCOMPILE_RUN_DIR."
            where = config.at("launch.output_dir", "launch.workdir")
            raise bad_input("bad-sweep", "the output folder must be the same for a whole sweep", where, fix)
    columns = [(launch_plan.id, launch_plan.fingerprint, str(launch_plan.gpus)) for launch_plan in launch_plans]
    tasks = [Task(f"points/{id}", *columns[row[0]], *row[1:]) for id, row in rows.items()]
    return Plan("sweep", launch_plans[0].config, launch_plans, tasks, None)


def refuse_second_word(point: Point, label: str) -> None:
    """`no` and `off` give one id, as `3.1` and `3.10` do, though flags differ. `label` is the earlier point's."""
    for item in point:
        if type(item.node[0]) is float and item.label not in label.split() and _is_version(item.label, label):
            message = f"YAML reads `{item.label}` as a number, so it repeats the point `{label}`"
            raise bad_input("bad-sweep", message, item.node.at, "Put versions such as `3.10` in quotes.")
        if isinstance(item.node, Scalar) and type(item.node.value) is bool and item.label.lower() not in label.lower():
            message = f"YAML reads `{item.label}` as {str(item.node.value).lower()}, so it repeats the point `{label}`"
            raise bad_input("bad-sweep", message, item.node.at, "Put words such as `no` and `off` in quotes.")


def _is_version(cell: str, label: str) -> bool:
    """The two differ by the zeros at the end of a number such as 3.10."""
    short = re.fullmatch(r"(.*=[1-9]\d*\.\d*[1-9])0*", cell)
    return bool(short and re.search(rf"(?<!\S){re.escape(short[1])}0*(?!\S)", label))


def too_many_kinds(at: Location) -> ConfigError:
    message = f"the points need over {MAX_LAUNCH_PLANS:,} separately compiled commands"
    fix = "Switches, lists, groups and resources multiply them; plain numbers and words do not."
    return bad_input("too-large", message, at, fix)


def require_known_values(one: LaunchPlan, respelt: set[str]) -> None:
    """A sweep variable cannot stand where the program is looked at, nor reach a check by way of `env.vars`."""
    checked, config = {name for check in one.checks for name in check.variables}, one.config
    early = [config.program.script or (), *(value for name, value in one.environment.exports if name in checked)]
    needed = {name for name in respelt if f"${{{name.replace('_', ':', 1)}}}" in config.joined}
    if needed := needed or set(one.variable_names).intersection(variables([config.program.workdir, *early])):
        raise NeedsValue(min(needed))


def with_point(
    document: Document, point: Point, filled: list[int], names: dict[str, str]
) -> tuple[Document, dict[str, SweepVariable]]:
    """The cells at the `filled` positions become variables."""
    sweep_variables: dict[str, SweepVariable] = {}
    for index, item in enumerate(point):
        node: Node = item.node
        if index in filled:
            text = f"${{point:{names[item.key].removeprefix('point_')}}}"
            variable = Var(names[item.key], dashed=item.form.endswith("-"))
            sweep_variables[text] = SweepVariable(
                variable, item.form.startswith("text"), item.form.startswith("text word")
            )
            node = Scalar(text, text, node.at)
        if meta := document.meta_key(item.key):
            document = document.with_meta(meta, node)
        else:
            document = document._replace(content_overrides=(*document.content_overrides, Assignment(item.key, node)))
    return document, sweep_variables


def _resolve_point(
    document: Document, point: Point, filled: list[int], names: dict[str, str]
) -> tuple[ResolvedConfig, dict[str, SweepVariable]]:
    document, sweep_variables = with_point(document, point, filled, names)
    provided = {text[2:-1]: word(swept.variable) for text, swept in sweep_variables.items()}
    config = resolve(document, provided)
    return config, sweep_variables | (JOB_VARIABLES if config.hydra else {})


def sweep_job_scripts(plan: Plan) -> list[JobScript]:
    """An array script for each distinct request."""
    sweep = plan.config.settings.launch.sweep or Sweep()
    pack = min(sweep.pack, sweep.max_parallel or sweep.pack, len(plan.tasks))
    jobs_at_once = sweep.max_parallel and sweep.max_parallel // pack
    jobs: dict[str, JobScript] = {}
    for launch_plan in plan.launch_plans:
        settings = launch_plan.config.settings
        directives = plan_directives(launch_plan.config, launch_plan.layout, launch_plan.gpus * pack)
        if "output" in directives and not settings.slurm.get("output"):
            directives["output"] = str(directives["output"]).removesuffix("%j.out") + "%A_%a.out"
        script = f"submit_{len(jobs) + 1}.sh" if jobs else "submit.sh"
        job = JobScript(script, [], directives, launch_plan.gpus * pack, "array", pack, jobs_at_once)
        request = repr((directives, launch_plan.gpus, launch_plan.environment.mask, settings.launch.requeue))
        jobs.setdefault(request, job).launch_plans.append(launch_plan)
    return list(jobs.values())
