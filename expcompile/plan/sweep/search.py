"""`launch.sweep.search`: a sweep of so many trials, each of which is given its values when it starts.

Every kind of value that the space holds is compiled beforehand, so a trial only picks a launch and fills it in.
"""

import importlib.metadata
import itertools
import json
import math
import os
import random
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from expcompile.errors import ConfigError, Location, bad_input
from expcompile.hydra_app.overrides import parse_override
from expcompile.plan.fingerprint import fingerprint_of
from expcompile.plan.plan import Plan
from expcompile.plan.sweep.axes import DISTRIBUTIONS, AxisReader, flat, listed_axis
from expcompile.plan.sweep.hydra_sweep import as_hydra_spells
from expcompile.plan.sweep.points import Axis, Cell, Point, bare, cell, point_id
from expcompile.plan.sweep.space import Dimension, Option, Pruning, SearchPlan, Trial, TrialLaunch
from expcompile.resolve.hydra_content import HydraContent
from expcompile.settings.experiment_file import Document
from expcompile.settings.meta_keys import Sweep
from expcompile.yaml.nodes import Node, Scalar, Seq, from_python

_PARALLEL = 4  # trials that all start at once could not learn from each other
_GRAMMAR = "Write `interval(0, 1)`, `tag(log, interval(1e-5, 1e-2))`, `range(1, 9)`, `choice(a, b)` or a list."


class SearchSpace:
    """The searched keys, less those `named` by an override."""

    def __init__(self, sweep: Sweep, reader: AxisReader, named: Collection[str], at: Location) -> None:
        assert sweep.search and sweep.search.space
        self.settings, self.at = sweep.search, at
        self.parallel = min(filter(None, (sweep.search.parallel, sweep.max_parallel)), default=_PARALLEL)
        self.keys: dict[str, Location] = {}
        self.numbers: dict[str, Dimension] = {}
        self.choices: dict[str, Axis] = {}
        # The last of two spellings counts, since an override writes `a.b` as nested keys.
        entries = {bare(entry[0]): entry for entry in flat(sweep.search.space, "`space`", leaves=DISTRIBUTIONS)}
        for key, node, where in (entry for name, entry in entries.items() if name not in named):
            if node.text != "null":
                self.keys[key] = where
                self._read(key, reader.follow(node), reader, where)
        if not self.keys:
            raise bad_input("bad-sweep", "the search has no key left to vary", at, f"Add one to `space`. {_GRAMMAR}")
        if sweep.exclude:
            raise bad_input("bad-sweep", "a search cannot `exclude` points", sweep.exclude.at, "Narrow its `space`.")
        _require_optuna(at)

    def _read(self, key: str, node: Node, reader: AxisReader, at: Location) -> None:
        if isinstance(node, Seq):
            self.choices[key] = listed_axis(key, node.items, at)
            return
        text = node.text if isinstance(node, Scalar) else ""
        if text.count("(") > text.count(")"):
            message = f"the range of `{key}` ends at `{text}`"
            raise bad_input("bad-sweep", message, at, "Within `{ }`, a comma ends the value: put the range in quotes.")
        try:
            parsed = parse_override(f"{key}={text}")
        except ConfigError as error:
            why = str(error.__context__).partition("\nSee http")[0].splitlines()[:2][-1]
            raise bad_input("bad-sweep", f"Hydra cannot read the range of `{key}`: {why}", at, _GRAMMAR) from None
        if not parsed.is_sweep_override():
            raise bad_input("bad-sweep", f"`{key}` has no range to search", at, _GRAMMAR)
        sweep = parsed.value()
        tags: set[str] = getattr(sweep, "tags", set())
        is_numbers = parsed.is_interval_sweep() or (parsed.is_range_sweep() and not sweep.shuffle)
        if unknown := tags - ({"log"} if is_numbers else set()):
            fix = "The one tag is `log`, for an `interval` or a `range`."
            raise bad_input("bad-sweep", f"`{key}` cannot have the tag `{min(unknown)}`", at, fix)
        if is_numbers:
            self.numbers[key] = _numbers(bare(key), sweep, at)
        else:
            self.choices[key] = reader.of_override(f"{key}={text}", at) or listed_axis(key, [], at)

    def prepare(self, document: Document, shared: Sequence[Axis], hydra: HydraContent | None) -> Document:
        """`shared` are the sweep's other axes. Gives the document to compile."""
        for key, at in (entry for axis in shared if axis.size > 1 for entry in axis.keys.items()):
            message = f"`{key}` has several values, but the points of a search come from its `space` alone"
            raise bad_input("bad-sweep", message, at, "Move it into `launch.sweep.search.space`, or give one value.")
        if hydra and hydra.is_multirun and hydra.sweeper != "basic":
            message = f"each trial would run a whole search of the app's own sweeper, `{hydra.sweeper}`"
            raise bad_input("bad-sweep", message, self.at, "Leave that sweeper out, or pass hydra.mode=RUN.")
        self.shared: Point = sum((row for axis in shared for row in axis.rows()), ())
        self.cells: dict[str, list[Cell]] = {}
        for key, axis in self.choices.items():
            if axis.size > 10_000:
                message = f"`{key}` has over 10,000 choices"
                raise bad_input("too-large", message, self.keys[key], "Search numbers with a plain `range`.")
            rows = (as_hydra_spells(axis, document) if hydra else axis).rows()
            self.cells[key] = list({row[0].identity: row[0] for row in rows}.values())
        size = math.prod([*map(len, self.cells.values()), *(one.size for one in self.numbers.values())])
        if size < self.settings.trials:
            message = f"the space has only {size:,} points, fewer than the {self.settings.trials:,} trials"
            raise bad_input("bad-sweep", message, self.at, "Lower `trials`, or run them all with `launch.sweep.grid`.")
        return document.with_meta(("launch", "sweep", "max_parallel"), from_python(self.parallel, self.at))

    def points(self, compiled: Collection[str]) -> Iterator[Point]:
        """An example for each trial, in which the choices take turns at first; then one point of each kind."""
        chance, seen = random.Random(0), set[str]()
        for turn in itertools.count():
            if len(seen) == self.settings.trials:
                break
            point = tuple(self._example(key, turn, chance) for key in self.keys) + self.shared
            seen.add(point_id(point))
            yield point
        yield from self._kinds(compiled)

    def _example(self, key: str, turn: int, chance: random.Random) -> Cell:
        if cells := self.cells.get(key):
            return cells[turn] if turn < len(cells) else chance.choice(cells)
        return self._number(key, self.numbers[key].drawn(chance))

    def _number(self, key: str, number: float) -> Cell:
        value = self.numbers[key].nearest(number)
        return cell(key, Scalar(value, repr(value), self.keys[key]))

    def _kinds(self, compiled: Collection[str]) -> Iterator[Point]:
        def of_key(key: str) -> list[Cell]:
            one = self.numbers.get(key)
            if one and key in compiled and one.size > 2000:
                message = f"`{key}` decides what is compiled, so its values must be few and known beforehand"
                raise bad_input(
                    "bad-sweep", message, self.keys[key], "Search it with `choice(...)` or a short `range`."
                )
            if one and key in compiled:
                return [self._number(key, one.low + (one.step or 0) * index) for index in range(int(one.size))]
            cells = [self._number(key, one.low), self._number(key, one.high)] if one else self.cells[key]
            return list({_kind(item, compiled): item for item in cells}.values())

        return (point + self.shared for point in itertools.product(*map(of_key, self.keys)))

    def as_trials(self, plan: Plan, names: Mapping[str, str], compiled: Collection[str]) -> Plan:
        """`plan` has a task for each of `points`. `names` has each key's variable."""
        tasks, by_id = {task.point_id: task for task in plan.tasks}, {one.id: one for one in plan.launch_plans}
        launches = []
        for point in self._kinds(compiled):
            task = tasks[point_id(point)]
            kind = {bare(item.key): _kind(item, compiled) for item in point if item.key in self.keys}
            variables = dict(zip(by_id[task.launch_id].variable_names, task.values, strict=True))
            launches.append(TrialLaunch(task.launch_id, task.fingerprint, kind, variables))
        space = [
            self.numbers[key]._replace(variable=names[key])
            if key in self.numbers
            else Dimension(bare(key), names[key], list(map(_option, self.cells[key])))
            for key in self.keys
        ]
        own, fingerprint = self.settings, fingerprint_of(sorted(one.fingerprint for one in launches))
        pruning = Pruning(own.prune.after_trials, own.prune.after_step, own.prune.every) if own.prune else None
        search = SearchPlan(own.metric, own.goal, own.at, own.seed, pruning, space, launches)
        trials = [
            Trial(f"points/{number:04}", task.launch_id, fingerprint, task.gpus, f"trial {number}", task.values)
            for number, task in enumerate(plan.tasks[: own.trials], 1)
        ]
        return plan._replace(tasks=list(trials), search=search)


def _require_optuna(at: Location) -> None:
    """Hydra's own Optuna sweeper pins a version that is too old."""
    found = next((one.version for one in importlib.metadata.distributions(name="optuna")), "none")
    if tuple(map(int, re.findall(r"\d+", found)[:2])) < (4, 3):
        message = f"a search needs Optuna 4.3 or later, and this Python has {found}"
        fix = 'In a clone of expcompile, run: pip install ".[search]"'
        if "EXPCOMPILE_COPY" in os.environ:
            fix = "On the host, run `python3 -m pip install optuna`, or set EXPCOMPILE_PYTHON to a Python that has it."
        raise bad_input("unsupported", message, at, fix)


def _kind(item: Cell, compiled: Collection[str]) -> str:
    return item.form if item.form and item.key not in compiled else item.identity


def _option(item: Cell) -> Option:
    (value,) = json.loads(f"{{{item.param}}}").values()
    return Option(value, item.identity, item.label, item.form, item.node.text or "")


def _numbers(key: str, sweep: Any, at: Location) -> Dimension:
    """A `range` leaves its end out, as it does everywhere else in Hydra's grammar."""
    is_range, log = hasattr(sweep, "stop"), "log" in sweep.tags
    given = (sweep.start, sweep.stop, sweep.step) if is_range else (sweep.start, sweep.end, 1)
    is_whole = all(type(number) is int for number in given)
    low, high, step = given if is_whole else map(float, given)
    if not (all(abs(number) < 1e18 for number in given) and low < high and step > (high - low) / 1e18):
        fix = "Write the lower end first, and a step above zero."
        raise bad_input("bad-sweep", f"the range of `{key}` is empty or endless", at, fix)
    if not (is_range or is_whole) and high - low < 1e-7 * max(abs(low), abs(high)):
        raise bad_input("bad-sweep", f"the interval of `{key}` is too narrow", at, "Values have eight digits.")
    if log and (low <= 0 or (is_range and not (is_whole and step == 1))):
        message = f"`log` needs {'ends above zero' if low <= 0 else 'an `interval`, or whole numbers in steps of 1'}"
        raise bad_input("bad-sweep", message, at, "Write it like `tag(log, interval(1e-5, 1e-2))`.")
    found = Dimension(key, "", [], low, high, step if is_range or is_whole else None, log)
    if not is_range:
        return found
    return found._replace(high=found.nearest(low + step * (math.ceil(round((high - low) / step, 9)) - 1)))
