"""Compiling today's file as an earlier run was compiled: with its overrides, site, folder, points and stages."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from expcompile.errors import ConfigError, UsageError, did_you_mean
from expcompile.files import read_text
from expcompile.hydra_app.overrides import parse_override
from expcompile.lint.shared_checkpoints import shared_checkpoints
from expcompile.plan.plan import Plan
from expcompile.plan.planner import make_plan
from expcompile.plan.sweep.overrides import keys_set_by, may_sweep
from expcompile.plan.sweep.points import bare
from expcompile.plan.sweep.union import union
from expcompile.plan.tasks import Task
from expcompile.runs.folder import RunFolder
from expcompile.runs.lookup import find_run, is_run_folder, list_runs
from expcompile.script.quoting import quote
from expcompile.settings.experiment_file import Document, from_bytes, from_file, override_location
from expcompile.settings.extends import as_written
from expcompile.yaml.files import STDIN, read_bytes
from expcompile.yaml.nodes import find, walk


class Resume(NamedTuple):
    run: RunFolder
    chosen: frozenset[str] | None = None  # the points that the overrides name, if they name any
    notes: tuple[str, ...] = ()
    overrides: list[str] | None = None  # the run's, when the plan was made from them


def earlier_run(resume: bool | str, document: Document, compile_plan: Callable[[], Plan]) -> RunFolder:
    """True stands for the latest run of the experiment's name, or of its file if an override gave the name."""
    if isinstance(resume, str) and is_run_folder(resume):
        return RunFolder(resume)
    try:
        config = compile_plan().config
    except ConfigError:  # the file may need the run's overrides
        if isinstance(resume, str):
            return find_run(resume)
        if run := _latest_of_file(document, None, renamed=False):
            return run
        raise
    try:
        return find_run(resume if isinstance(resume, str) else config.settings.name, config.output_dir)
    except UsageError:
        if isinstance(resume, str):
            return find_run(resume)
        if config.at("name").origin != "override":
            for place in (config.output_dir, None):
                if run := _latest_of_file(document, place, renamed=True):
                    return run
        raise


def own_file(resume: bool | str) -> tuple[str, Document]:
    """A run's folder, and the file that it was compiled from, as it is today; failing that, the run's copy."""
    if not resume:
        raise UsageError("give an experiment file, or --resume a run")
    run = find_run(None if resume is True else resume)
    source, copy = run.moved_path(run.record.source), f"{run.folder}/config.yaml"
    # The web page can start a text that was never saved. A script that was started by hand keeps no exact copy.
    is_by_hand = run.record.attempts[0].by_hand
    if os.path.isfile(source) and (is_by_hand or os.path.getctime(source) >= os.path.getmtime(copy)):
        return run.folder, from_file(source)
    if source and (is_by_hand or not os.path.isdir(os.path.dirname(source))):
        raise UsageError(f"{run.id} was compiled from {source}, which is gone. Give the file before --resume.")
    return run.folder, from_bytes(as_written(read_bytes(copy)), source or STDIN)


def _latest_of_file(document: Document, output_dir: str | None, renamed: bool) -> RunFolder | None:
    file = os.path.realpath(document.file)
    runs = (run for run in reversed(list_runs(output_dir)[0]) if run.record.source)
    runs = (run for run in runs if not renamed or _sets(document, run.record.overrides, "name", "launch.output_dir"))
    return next((run for run in runs if os.path.realpath(run.moved_path(run.record.source)) == file), None)


def _sets(document: Document, overrides: Sequence[str], *settings: str) -> bool:
    return any(".".join(document.meta_key(_key(override)) or ()) in settings for override in overrides)


def in_its_folder(run: RunFolder, document: Document) -> Document:
    """The program runs where it ran before, wherever the command is typed. What it told the dry start still holds."""
    document = document._replace(answers=run.record.answers | document.answers)
    workdir = Path(run.moved_path(run.record.workdir))
    if not workdir.is_absolute() or not workdir.is_dir():
        return document
    return document._replace(cwd=workdir, folder=workdir if document.file.startswith("<") else document.folder)


def resumed_plan(
    run: RunFolder,
    forget: Collection[str],
    document: Document,
    overrides: Sequence[str],
    multirun: bool,
    start: str | None,
    only: str | None,
    force: bool,
) -> tuple[Plan, Resume]:
    """The arguments from `document` on are those of `make_plan`."""
    record, own = run.record, own_overrides(run, forget)
    everything = layered(own, overrides)
    document = in_its_folder(run, document)
    document = document._replace(site=document.site or site_of(run, document, overrides))
    chosen, kept = None, [override for override in everything if override not in overrides]
    try:
        first = record.from_stage
        stages = start if start or only else first, only
        if (record.kind == "study" or any(map(run.is_point, run.tasks()))) and not record.search:
            plan, chosen = _sweep(run, forget, document, own, overrides, multirun, force, stages)
        else:
            plan = make_plan(document, everything, multirun, *stages, force)
        if not first or any(folder.endswith(f"stages/{first}") for folder in plan.tasks[0].after):
            plan = plan._replace(remembered={**plan.remembered, "from_stage": first})
    except ConfigError as error:
        way_out = "\nIt is the run's own override; `--forget {}` leaves it out."
        hints = {override_location(override).file: way_out.format(quote(_key(override))) for override in kept}
        problems = (p._replace(fix=p.fix + hints.get(p.at.file, "")) if p.at else p for p in error.problems)
        raise type(error)(*problems) from None
    if plan.search or record.search:
        from expcompile.runs.trials import continued

        plan = continued(run, plan)
    notes = [f"{run.id} keeps its overrides: {' '.join(map(quote, kept))}"] if kept else []
    plan = plan._replace(remembered={"overrides": everything, **plan.remembered})
    if record.format_1_scripts or record.format_1_fingerprints:
        from expcompile.runs.format_1 import with_stored_fingerprints

        plan = with_stored_fingerprints(plan, run)
    return plan, Resume(run, chosen, (*notes, *changed_variables(run, plan)), record.overrides)


def repeated_plan(run: RunFolder, document: Document, overrides: Sequence[str], multirun: bool) -> Plan:
    """For a new run. A value for a swept key takes the place of the run's points, and does not add to them."""
    record = run.record
    stages = (None, record.only_stage) if record.only_stage else (record.from_stage, None)
    if (multirun or record.kind in ("sweep", "study")) and not record.search:
        return _sweep(run, (), document, record.overrides, overrides, multirun, False, stages, adds=False)[0]
    return make_plan(document, layered(record.overrides, overrides), multirun, *stages)


def own_overrides(run: RunFolder, forget: Collection[str]) -> list[str]:
    own = run.record.overrides
    keys = [_key(override) for one in (own, *run.record.sweeps) for override in one]
    for key in (key for key in forget if _key(key) not in keys):
        hint = did_you_mean(key, keys, f"Its overrides are: {' '.join(map(quote, own)) or 'none'}.")
        raise UsageError(f"{run.id} has no override of `{key}` to forget. {hint}")
    return _without(own, map(_key, forget))


def layered(own: Sequence[str], new: Sequence[str]) -> list[str]:
    """The run's overrides with the new ones on top, as one list that applies to the file."""
    result, earlier = list(own), {_key(override): override for override in own}
    for override in new:
        old = earlier.pop(_key(override), None)
        adds = override.partition("=")[2].startswith("{") or _key(override).endswith("launch.skip_checks")
        if old is None or (adds and override != old):
            result.append(override)  # Hydra merges a mapping into what is there, and skipped checks add up
            continue
        was, now = (text.removesuffix(bare(text)) for text in (old, override))
        if list(map(_key, new)).count(_key(override)) > 1:
            result = _without(result, [_key(override)])
            was = now
        else:  # only the key's last override goes: `d=[1]` may need the `d=null` before it
            del result[max(index for index, text in enumerate(result) if text == old)]
            now = was if now == "+" and _key(override) in map(_key, result) else now
        if now == "~" and was == "+":
            continue  # the file has no such key to delete
        result.append((now if now in ("~", "++") else was.strip("~") or now * (was != "~")) + bare(override))
    return result


def _key(override: str) -> str:
    key = bare(override.partition("=")[0])
    return key.replace("-", "_") if "slurm." in key else key


def _without(overrides: Sequence[str], keys: Iterable[str]) -> list[str]:
    unwanted = set(keys)
    return [override for override in overrides if _key(override) not in unwanted]


def site_of(run: RunFolder, document: Document, overrides: Sequence[str]) -> str | None:
    """The run's, unless `launch.site` names the same one, or was changed since."""
    site = run.record.site
    named = getattr(find(document.meta, ("launch", "site")), "text", None)
    is_named = named and (Path(named).stem == site or named not in (read_text(f"{run.folder}/config.yaml") or ""))
    was_overridden = _sets(document, run.record.overrides, "launch.site")
    if _sets(document, overrides, "launch.site") or (is_named and not was_overridden):
        return None
    file = run.moved_path(run.record.site_file)
    return file if os.path.isfile(file) else site


class _Sweeps(NamedTuple):
    """A run's points come from sets of swept overrides, which the record keeps."""

    every: list[list[str]]
    is_asked: list[bool]  # for each set: whether it has the new overrides
    naming: set[str]  # the keys of the new overrides that add or choose points
    is_narrowed: bool  # some new override is for a swept key
    overrides: list[str]  # for the record. They say what a set gets for a key that only others have.
    fixed: list[str]  # those of them whose keys some set lacks
    is_multirun: bool


def _sweep(
    run: RunFolder,
    forget: Collection[str],
    document: Document,
    own: list[str],
    new: Sequence[str],
    multirun: bool,
    force: bool,
    stages: tuple[str | None, str | None],
    adds: bool = True,
) -> tuple[Plan, frozenset[str] | None]:
    """The run's points, and those that the new overrides add. Also the ones that those overrides name."""
    tasks = run.tasks()
    launched = {task.folder: task.label for task in tasks if task.label.startswith("#")}  # by the Hydra launcher
    for override in (override for override in new if launched and not document.meta_key(_key(override))):
        fix = "Run the app's own command with it."
        raise UsageError(f"the Hydra launcher started {run.id}, so `{_key(override)}` would not reach the app. {fix}")
    sets = _sweeps_of(run, forget, document, own, new, multirun, adds)

    def planned(one: list[str]) -> Plan:
        base = _without(sets.fixed, map(_key, one))
        if run.record.kind == "study":  # all of whose points are compiled from one document
            base, present = sets.fixed, {_key(text) for text in sets.fixed if not text.startswith("~")}
            one = [text.lstrip("+") if _key(text) in present else text for text in one]
        return make_plan(document.with_overrides(base)._replace(overrides=()), one, sets.is_multirun, *stages, force)

    def recorded(plan: Plan, overrides: list[str]) -> Plan:
        """The document names all overrides, since they decide who may read the run."""
        whole = plan.config.document._replace(overrides=tuple(layered(own, new)))
        remembered = plan.remembered | {"overrides": overrides, "sweeps": sets.every * plan.is_swept}
        return plan._replace(config=plan.config._replace(document=whole), remembered=remembered)

    plans = list(map(planned, sets.every))
    if any(not plan.is_swept for plan in plans):
        return recorded(plans[-1], layered(own, new)), None
    if plans[-1].study:
        from expcompile.plan.pipeline.study import joined

        plan = recorded(joined(plans), sets.overrides)
        return plan, _tasks_named(plan, compress(plans, sets.is_asked), sets.naming)
    plan, folders = union(plans, {task.folder for task in tasks})
    for problem in shared_checkpoints(plan, shares_a_job=False) if adds else ():
        raise ConfigError(problem)
    if launched:
        plan = plan._replace(tasks=[task._replace(label=launched.get(task.folder, task.label)) for task in plan.tasks])
    named = frozenset[str]().union(*compress(folders, sets.is_asked)) if sets.is_narrowed else None
    return _own_points(run, recorded(plan, sets.overrides), {task.folder for task in tasks}), named


def _sweeps_of(
    run: RunFolder,
    forget: Collection[str],
    document: Document,
    own: list[str],
    new: Sequence[str],
    multirun: bool,
    adds: bool,
) -> _Sweeps:
    record, keys = run.record, _SweptKeys(run, document, own, multirun)
    added = {_key(text) for one in (own, *record.sweeps) for text in one if re.match(r"\+[^+]", text)}
    swept = [override for override in new if keys.is_swept(override) or keys.has_several(override)]
    swept = ["+" * (_key(text) in added and text == bare(text)) + text for text in swept]  # the file lacks these keys
    shared = [override for override in swept if not keys.adds_points(override)]
    # The run's own `slurm.exclude=a,b` stays one value, though -m may be given now.
    earlier = record.sweeps or [list(filter(keys.is_swept, own))]
    earlier = [layered(_without(one, map(_key, forget)), shared) for one in earlier]
    asked = [layered(one, swept) for one in earlier]
    sets = {frozenset(one): one for one in (*earlier * adds, *asked)}
    in_all = _common_keys(earlier) | _common_keys(sets)
    in_some = {_key(override) for one in sets for override in one} - in_all
    overrides = layered(own, _without(new, in_some))
    return _Sweeps(
        every=list(sets.values()),
        is_asked=[one in map(frozenset, asked) for one in sets],
        naming={_key(text) for text in swept if text not in shared},
        is_narrowed=bool(swept),
        overrides=overrides,
        fixed=_without(overrides, in_all),
        is_multirun=keys.is_multirun,
    )


class _SweptKeys:
    """What an override means for a run's points. `multirun` says that -m is given now."""

    def __init__(self, run: RunFolder, document: Document, own: list[str], multirun: bool) -> None:
        self._document, self._sets, self._values = document, run.record.sweeps, swept_values(run)
        sweep = document.meta.section("launch").section("sweep")
        paths = (path for path, _ in walk(sweep.without("max_parallel", "pack")))
        self._in_file = [".".join(bare(str(key)) for key in path) for path in paths]
        self._mappings = tuple(f"{key}." for key, cells in self._values.items() if any("={" in cell for cell in cells))
        self._extends_one_point = multirun and len(run.tasks()) == 1
        if (was_multirun := run.record.multirun) is None:
            was_multirun = not sweep.entries or any(_key(override) in self._values for override in own)
        self.is_multirun = multirun or was_multirun

    def has_several(self, override: str) -> bool:
        try:
            may = self.is_multirun and may_sweep(self._document, override)
            return may and parse_override(override).is_sweep_override()
        except ConfigError:
            return False

    def is_swept(self, override: str) -> bool:
        keys = {_key(override), *keys_set_by(override)}
        if _key(override).startswith(self._mappings) or not keys.isdisjoint(self._values):
            return True
        return any(path.endswith(f".{key}") for path in self._in_file for key in keys)

    def adds_points(self, override: str) -> bool:
        """One value takes the place of another that all points share."""
        key = _key(override)
        is_varied = len(self._values.get(key, ())) > 1 or self._extends_one_point
        is_partial = key in self._values and len({key in map(_key, one) for one in self._sets}) > 1
        return is_varied or is_partial or self.has_several(override)


def _own_points(run: RunFolder, plan: Plan, listed: set[str]) -> Plan:
    if not (elsewhere := _points_elsewhere(run, listed)):
        return plan
    here = [task for task in plan.tasks if task.folder not in elsewhere]
    if not (launch_ids := {task.launch_id for task in here}):
        raise UsageError(f"none of these points belongs to {run.id}; the sweep's other scripts have run folders too")
    kept = [launch for launch in plan.launch_plans if launch.id in launch_ids]
    remembered = plan.remembered | {"points_elsewhere": sorted(elsewhere)}
    return plan._replace(tasks=here, launch_plans=kept, remembered=remembered)


def _tasks_named(study: Plan, asked: Iterable[Plan], keys: set[str]) -> frozenset[str] | None:
    """Those with the values that `asked` has for these keys. A stage that other values share is not among them."""

    def values(task: Task) -> str:
        params = {bare(key): value for key, value in task.params.items()}
        return repr([params[key] for key in keys]) if keys <= params.keys() else ""

    if not keys:
        return None
    wanted = {values(task) for plan in asked for task in plan.tasks} - {""}
    return frozenset(task.parent or task.folder for task in study.tasks if values(task) in wanted) or None


def swept_values(run: RunFolder) -> dict[str, set[str]]:
    """Each key that names the run's points, with its cells, such as `lr=0.1`."""
    values: dict[str, set[str]] = {}
    for task in run.tasks():
        for cell in re.split(r" (?=[^\s=]+=)", task.label) if task.folder else ():
            if "=" in cell:  # and not a stage's name
                values.setdefault(_key(cell), set()).add(cell)
    return values


def _common_keys(sets: Iterable[Iterable[str]]) -> set[str]:
    return set.intersection(*(set(map(_key, one)) for one in sets))


def _points_elsewhere(run: RunFolder, own: set[str]) -> set[str]:
    """A sweep that `sbatch -o` wrote as several scripts has a run folder for each, and each holds the whole file."""
    if not run.record.attempts[0].by_hand or any(attempt.compiled_as for attempt in run.record.attempts):
        return set(run.record.points_elsewhere)
    try:
        whole = {task.folder for task in make_plan(from_file(f"{run.folder}/config.yaml")).tasks}
    except ConfigError:
        return set()
    return whole - own if own <= whole else set()


def changed_variables(run: RunFolder, plan: Plan) -> list[str]:
    then = run.record.env_read
    now = {name: value for launch in plan.launch_plans for name, value in launch.config.env_read.items()}

    def shown(value: str | None) -> str:
        return "not set" if value is None else quote(value)

    return [
        f"{name} was {shown(then[name])} for {run.id}, and is {shown(value)} here"
        for name, value in (plan.config.env_read | now).items()
        if then.get(name, value) != value
    ]
