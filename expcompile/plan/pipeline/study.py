"""A study: a pipeline that is swept.

A stage runs once for each combination of the swept values that reach it, in `points/ID/stages/NAME`; one that none
reaches runs in `stages/NAME`. As in any sweep, tasks that differ only in plain values share a launch plan.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse
from shlex import quote
from typing import NamedTuple

from expcompile.errors import ConfigError, Location, bad_input
from expcompile.hydra_app.composition import composing_once, is_group
from expcompile.phrases import counted
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.launch.program import SweepVariable
from expcompile.plan.pipeline.allocation import stage_job_script
from expcompile.plan.pipeline.banner import parameter_lines, stage_line
from expcompile.plan.pipeline.planner import chosen_stages, plan_pipeline, plan_stage, stage_fingerprint, with_checks
from expcompile.plan.pipeline.reach import Reach, reach_of, refuse_unread
from expcompile.plan.pipeline.references import in_run_folder
from expcompile.plan.pipeline.stages import Stage, read_stages
from expcompile.plan.plan import JobScript, Plan
from expcompile.plan.sweep import planner as sweeps
from expcompile.plan.sweep.points import MAX_POINTS, Cell, Point, bare, point_id
from expcompile.plan.sweep.points import cell as cell_of
from expcompile.plan.tasks import Task
from expcompile.resolve.config import ResolvedConfig, resolve
from expcompile.settings.experiment_file import Document
from expcompile.settings.interpolation import NeedsValue
from expcompile.yaml.nodes import Node, find, strings
from expcompile.yaml.words import Var, filled, shown, word

_OF_THE_WORKER = ("EXPCOMPILE_WORKER_COUNT", "EXPCOMPILE_WORKER_ID")


class Study(NamedTuple):
    """What a study is planned from."""

    document: Document
    points: dict[str, Point]
    compiled: set[str]  # the keys whose values cannot wait for the job
    at: Location
    start: str | None
    only: str | None
    force: bool

    @property
    def labels(self) -> dict[str, str]:
        return {id: _label(point) or "-" for id, point in self.points.items()}

    def plain(self) -> Plan:
        """The first point, as a pipeline that is not swept."""
        document = sweeps.with_point(self.document, next(iter(self.points.values())), [], {})[0]
        return plan_pipeline(document.with_meta(("launch", "sweep"), None), self.start, self.only, self.force)

    def first_chain(self) -> Plan:
        """The same without the stages that need several points."""
        stages = read_stages((plan := self.plain()).config)
        gathering = {stage.keys.name for stage in stages if stage.gathers}
        left_out = {stage.keys.name for stage in stages if gathering & {stage.keys.name, *stage.upstream}}
        kept = [one for one in plan.stages if one.stage and one.stage.name not in left_out] or plan.stages
        tasks = [task for task in plan.tasks if any(one.id == task.launch_id for one in kept)]
        return plan._replace(launch_plans=kept, tasks=tasks)


class _Work(NamedTuple):
    """A stage, for the points that agree in all that reaches it."""

    cells: Point
    points: list[str]


@composing_once()
def plan_study(
    base: Document, overrides: Sequence[str], multirun: bool, start: str | None, only: str | None, force: bool
) -> Plan:
    def plan_points(
        document: Document, points: Iterable[Point], names: dict[str, str], compiled: set[str], at: Location
    ) -> Plan:
        by_id: dict[str, Point] = {}
        for point in points:
            if (first := by_id.setdefault(point_id(point), point)) is not point:
                sweeps.refuse_second_word(point, _label(first))
        if not by_id:
            raise bad_input("bad-sweep", "`exclude` leaves no point", at, "Exclude less.")
        return _planned(Study(document, by_id, compiled, at, start, only, force))

    plan = sweeps.plan_sweep(base, overrides, multirun, plan_points)
    for hydra in (one.config.hydra for one in plan.launch_plans):
        if hydra and hydra.sweeper == "basic" and not hydra.is_multirun:  # or else the stage sweeps them itself
            given = {change.key for change in hydra.overrides}
            if left := [text for text in hydra.params if bare(text.partition("=")[0]) not in given]:
                words = ["-m"] * (not multirun) + [quote("++" + bare(text)) for text in left]
                fix = f"Give their values in `launch.sweep` or as overrides, such as {' '.join(words)}"
                raise bad_input(
                    "bad-sweep", "a pipeline does not sweep a stage's `hydra.sweeper.params`", hydra.at, fix
                )
    return plan


@composing_once()
def joined(plans: Sequence[Plan]) -> Plan:
    """Several sweeps of one pipeline as one study, so that a stage gathers the points of all."""
    studies = [plan.study for plan in plans if plan.study]
    if len(studies) == 1:
        return plans[-1]
    # If only a later sweep varies `lr`, its `seed=1 lr=0.1` is the earlier `seed=1` of a file with that `lr`.
    first = plans[0].config
    varied = {bare(cell.key) for point in studies[0].points.values() for cell in point}

    def is_as_before(own: Cell) -> bool:
        meta = first.document.meta_key(key := bare(own.key))
        node = studies[0].document.meta if meta else first.content
        found = None if key in varied else find(node, meta or key.split("."))
        return bool(found and cell_of(key, found).identity == own.identity)

    all_points = (point for study in studies for point in study.points.values())
    points = {point_id(point): point for point in (tuple(filterfalse(is_as_before, one)) for one in all_points)}
    plan = _planned(studies[-1]._replace(points=points, compiled=set().union(*(one.compiled for one in studies))))
    return plan._replace(config=plans[-1].config, remembered=plans[-1].remembered)


def _label(point: Point) -> str:
    return " ".join([cell.label for cell in point])


def _planned(study: Study) -> Plan:
    first = next(iter(study.points.values()))
    whole = resolve(sweeps.with_point(study.document, first, [], {})[0])
    stages = read_stages(whole)
    if (sweep := whole.settings.launch.sweep) and sweep.pack > 1:
        message = "the points of a pipeline cannot be packed, since each stage waits for its own point"
        raise bad_input("unsupported", message, whole.at("launch.sweep.pack"), "Remove `pack`.")
    if len(study.points) * len(stages) > MAX_POINTS:
        message = f"{len(study.points):,} points of {len(stages)} stages are over the limit of {MAX_POINTS:,} tasks"
        raise bad_input("too-large", message, study.at, "Narrow the sweep.")
    cells = {cell.identity: cell for point in study.points.values() for cell in point}.values()
    swept: dict[str, list[Node]] = {bare(cell.key): [] for cell in cells}
    for cell in (cell for cell in cells if any("${" in node.text for _, node in strings(cell.node))):
        swept[bare(cell.key)].append(cell.node)
    reach, names = reach_of(whole, stages, swept), sweeps.variable_names(dict.fromkeys(cell.key for cell in cells))
    counts = Counter(bare(cell.key) for cell in cells)
    for key, cell in {bare(cell.key): cell for cell in cells}.items():
        if counts[key] > 1 and not any(key in one.keys for one in reach.values()):
            message = f"`{key}` is swept, but no stage uses it"
            fix = f"A stage gets only its `args`, unless it has `config_style`. Write ${{{key}}} there."
            raise bad_input("bad-sweep", message, cell.node.at, fix)
    refuse_unread(whole, stages, [key for key, count in counts.items() if count > 1])
    for app in filter(None, (one.app for one in reach.values())):
        study.compiled.update(key for key in names if bare(key).startswith("hydra.") or is_group(app, bare(key)))
    chosen = chosen_stages(stages, study.start, study.only)
    while True:
        planner = _Planner(study, whole, stages, reach, names)
        try:
            for stage in stages:
                planner.add(stage, stage.keys.name in chosen)
        except NeedsValue as need:
            study.compiled.update(key for key, name in names.items() if name == need.variable)
        else:
            return planner.plan(chosen, list(swept))


class _Planner:
    def __init__(
        self, study: Study, whole: ResolvedConfig, stages: list[Stage], reach: dict[str, Reach], names: dict[str, str]
    ) -> None:
        self.study, self.whole, self.stages, self.reach, self.names = study, whole, stages, reach, names
        self.launch_plans: dict[str, list[LaunchPlan]] = {}  # by stage, even of those that do not run
        self.tasks: list[Task] = []
        self.folders: dict[str, dict[str, str]] = {}  # by stage and point
        self.fingerprints: dict[str, str] = {}  # by folder
        self.counts: dict[str, int] = {}  # how often each stage runs
        self._works: dict[frozenset[str], dict[str, _Work]] = {}
        self._owners: dict[str, str] = {}  # of the paths that stages make

    def works(self, keys: frozenset[str]) -> dict[str, _Work]:
        """By the id of their values, which is empty if there are none."""
        if keys not in self._works:
            found = self._works[keys] = {}
            for id, point in self.study.points.items():
                cells = tuple([cell for cell in point if bare(cell.key) in keys])
                own = "" if not cells else id if len(cells) == len(point) else point_id(cells)
                found.setdefault(own, _Work(cells, [])).points.append(id)
        return self._works[keys]

    def add(self, stage: Stage, is_chosen: bool) -> None:
        name, compiled = stage.keys.name, self.study.compiled
        works = self.works(self.reach[name].keys)
        folders = {id: f"points/{id}/stages/{name}" if id else f"stages/{name}" for id in works}
        self.folders[name] = {point: folders[id] for id, work in works.items() for point in work.points}
        self.launch_plans[name], self.counts[name] = [], 0
        # A number that OmegaConf writes otherwise than it was typed cannot be filled into a longer text.
        respelt = {c.key for work in works.values() for c in work.cells if c.node.text != str(c.node[0])}
        kinds: dict[tuple[object, ...], tuple[LaunchPlan | None, list[int], list[str]]] = {}
        for id, (cells, points) in works.items():
            kind = tuple([(c.key, c.form) if c.form and c.key not in compiled else c.identity for c in cells])
            if kind not in kinds:
                slots = [index for index, part in enumerate(kind) if isinstance(part, tuple)]
                kinds[kind] = self._launch_plan(stage, cells, points[0], slots, respelt)
            launch_plan, slots, placed = kinds[kind]
            folder, earlier = folders[id], self._earlier(stage.parents, points)
            self.fingerprints[folder] = stage_fingerprint([self.fingerprints[up] for up in earlier], launch_plan, id)
            if is_chosen and launch_plan and launch_plan.stage and launch_plan.stage.when:
                values = [cells[index].node.text or "" for index in slots]
                values += [self.folders[up][points[0]].rpartition("/stages/")[0] or "." for up in placed]
                self._add_tasks(launch_plan, folder, cells, values, self._earlier(stage.upstream, points))
                self.counts[name] += 1

    def _earlier(self, names: Sequence[str], points: list[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys([self.folders[name][point] for name in names for point in points]))

    def _launch_plan(
        self, stage: Stage, cells: Point, point: str, slots: list[int], respelt: set[str]
    ) -> tuple[LaunchPlan | None, list[int], list[str]]:
        """With the stages whose places it reads from its row. None if it is switched off, and has a mistake."""
        name, study = stage.keys.name, self.study
        keys, unseen, _ = self.reach[name]
        if sum(map(len, self.launch_plans.values())) >= sweeps.MAX_LAUNCH_PLANS:
            raise sweeps.too_many_kinds(study.at)
        # A key that does not reach the stage may still have to have a value.
        others = (cell for cell in study.points[point] if bare(cell.key) not in keys | unseen)
        unused = tuple(cell for cell in others if not study.document.meta_key(cell.key))
        document, variables = sweeps.with_point(study.document, cells + unused, slots, self.names)
        provided = {text[2:-1]: word(swept.variable) for text, swept in variables.items()}
        placed: dict[str, str] = {}

        def folder_of(other: str) -> str | None:
            if not (its := self.reach[other].keys) <= keys:
                return None
            named = {bare(cell.key) for cell in cells}  # so that a key which only later points have changes nothing
            if named <= its:
                return in_run_folder(other)
            if named.isdisjoint(its):
                return f"${{EXPCOMPILE_SWEEP_DIR}}/stages/{other}"
            placed[other] = f"EXPCOMPILE_PLACE_OF_STAGE_{list(self.reach).index(other) + 1}"
            return f"${{EXPCOMPILE_SWEEP_DIR}}/${{{placed[other]}}}/stages/{other}"

        own = resolve(document, provided)
        current = read_stages(own, provided, only=stage)[0]
        if (current.keys.name, current.keys.after, current.keys.gather) != (name, stage.keys.after, stage.keys.gather):
            message = "a stage's `name`, `after` and `gather` must be the same for a whole sweep"
            raise bad_input("bad-sweep", message, stage.node.at, "To leave a stage out for some points, use `when`.")
        try:
            launch_plan = plan_stage(own, self.stages, current, variables, folder_of)
        except ConfigError:
            if current.keys.when:
                raise
            return None, slots, []
        sweeps.require_known_values(launch_plan, {self.names[key] for key in respelt})
        if launch_plan.config.output_dir != self.whole.output_dir:
            fix = "Each point has a folder of its own already, which it sees as EXPCOMPILE_RUN_DIR."
            where = launch_plan.config.at("launch.output_dir", "launch.workdir")
            raise bad_input("bad-sweep", "the output folder must be the same for a whole sweep", where, fix)
        more = [*placed.values(), *(_OF_THE_WORKER if current.keys.workers else ())]
        kinds = self.launch_plans[name]
        launch_plan = launch_plan._replace(
            id=launch_plan.id + f"_{len(kinds) + 1}" * bool(kinds),
            sweep_variables=variables | {f"${{row:{one}}}": SweepVariable(Var(one), is_text=True) for one in more},
            upstream=tuple(one for up in stage.upstream for one in self.launch_plans[up]),
        )
        kinds.append(launch_plan)
        return launch_plan, slots, list(placed)

    def _add_tasks(
        self, launch_plan: LaunchPlan, folder: str, cells: Point, values: list[str], after: tuple[str, ...]
    ) -> None:
        assert launch_plan.stage
        name, workers, label = launch_plan.stage.name, launch_plan.stage.workers, _label(cells)
        shared = launch_plan.id, self.fingerprints[folder], str(launch_plan.gpus)
        params, title = f"{{{','.join([cell.param for cell in cells])}}}", f"{name} {label}".strip()
        if launch_plan.stage.creates or launch_plan.stage.log_dir:
            self._refuse_shared_paths(launch_plan, values, title)
        if not workers:
            self.tasks.append(Task(folder, *shared, title, tuple(values), params, "", after))
        elif len(self.tasks) + workers > MAX_POINTS:
            message = f"with their workers, the points make over {MAX_POINTS:,} tasks"
            raise bad_input("too-large", message, self.study.at, "Narrow the sweep, or use larger shards.")
        for id in range(workers or 0):
            title, own = f"{name} worker {id} {label}".strip(), (*values, str(workers), str(id))
            self.tasks.append(Task(f"{folder}/worker_{id}", *shared, title, own, params, folder, after))

    def _refuse_shared_paths(self, launch_plan: LaunchPlan, values: list[str], title: str) -> None:
        """One point would take another's output for its own."""
        stage, node = launch_plan.stage, launch_plan.stage_node
        assert stage and node
        known = dict(zip(launch_plan.variable_names, values, strict=False))
        for key, path in [*(("creates", path) for path in stage.creates), ("log_dir", stage.log_dir or ())]:
            text = shown(filled(path, known))
            if not text or re.search(r"\$\{(EXPCOMPILE_(RUN|UNIT)_DIR|SLURM_JOB_?ID)\}", text):
                continue
            if (owner := self._owners.setdefault(f"{stage.name} {key} {text}", title)) != title:
                fix = f"Put the swept values in the path, or start it with ${{stage:{stage.name}}}."
                raise bad_input("conflict", f"`{owner}` and `{title}` would both write {text}", node.where(key), fix)

    def plan(self, chosen: list[str], keys: list[str]) -> Plan:
        study, running = self.study, {task.launch_id for task in self.tasks}
        planned = [(s, one) for s in self.stages for one in self.launch_plans[s.keys.name] if one.id in running]
        launch_plans = with_checks(self.whole, planned, [stage for stage in self.stages if stage.keys.name in chosen])
        used = set(self.whole.env_read).union(*(one.config.env_read for one in launch_plans))
        values = [line for line in parameter_lines(self.whole, used) if line.partition(" = ")[0] not in keys]
        notes = (*values, counted(len(study.points), "point"), *self._stage_lines(launch_plans, chosen, keys))
        graph = {stage.keys.name: stage.upstream for stage in self.stages}
        return Plan("study", self.whole, launch_plans, self.tasks, None, notes, study.force, graph=graph, study=study)

    def _stage_lines(self, launch_plans: list[LaunchPlan], chosen: list[str], keys: list[str]) -> Iterator[str]:
        for name, reach in self.reach.items():
            if own := next((one for one in launch_plans if one.stage and one.stage.name == name), None):
                by = ", ".join(key for key in keys if key in reach.keys)
                yield stage_line(
                    own, self.study.force, f"{counted(self.counts[name], 'time')}, by {by}" if by else "once"
                )
            else:
                yield f"stage {name}: {'skipped, since `when` is false' if name in chosen else 'left out'}"


def study_job_scripts(plan: Plan) -> list[JobScript]:
    """An array script for each stage and each distinct request."""
    sweep = plan.config.settings.launch.sweep
    jobs: dict[str, JobScript] = {}
    for launch_plan in plan.launch_plans:
        job, requeue = stage_job_script(launch_plan), launch_plan.config.settings.launch.requeue
        request = repr((job.script, job.directives, job.gpus, job.max_parallel, launch_plan.environment.mask, requeue))
        if request not in jobs:
            stem = job.script.removesuffix(".sh")
            number = 1 + sum(
                other.script == job.script or other.script.startswith(f"{stem}+") for other in jobs.values()
            )
            limit = job.max_parallel or (sweep.max_parallel if sweep else None)
            script = f"{stem}+{number}.sh" if number > 1 else job.script
            jobs[request] = job._replace(script=script, launch_plans=[], mode="array", max_parallel=limit)
        jobs[request].launch_plans.append(launch_plan)
    return list(jobs.values())
