"""One metric over the steps of a training."""

from __future__ import annotations

import bisect
import math
import operator
from collections.abc import Sequence
from functools import cached_property
from itertools import compress, islice
from typing import NamedTuple

Cell = float | str | bytes  # as a file has it; empty text is a gap
GAPS = ("", b"")


class Reading(NamedTuple):
    step: float | None  # None if the program logged none
    value: float


def number(cell: Cell) -> float | None:
    try:
        return float(cell)
    except (ValueError, OverflowError):
        return None


class SortedSteps(list[int]):
    """Steps that are known not to go back, so that the columns which share them need not each look."""


def is_sorted(steps: Sequence[float]) -> bool:
    return isinstance(steps, range | SortedSteps) or steps == sorted(steps)


class Curve:
    """The cells stay as they were read until they are needed, since most callers want only the last.

    Unless `is_numbered`, the steps are row numbers. `final` is a summary that was written after the last step.
    """

    def __init__(
        self, steps: Sequence[float], cells: Sequence[Cell], is_numbered: bool = True, final: float | None = None
    ) -> None:
        self._steps, self._cells, self.is_numbered, self.final = steps, cells, is_numbered, final

    def then(self, later: Curve) -> Curve:
        """With what a later file says of the same metric."""
        if self.is_numbered and later.is_numbered:
            return Curve([*self._steps, *later._steps], [*self._cells, *later._cells], final=later.final)
        if not later.is_numbered and len(later.steps) == 1 and (self.is_numbered or len(self.steps) > 1):
            return Curve(self._steps, self._cells, self.is_numbered, later.last.value)
        return later

    @cached_property
    def _settled(self) -> tuple[Sequence[float], Sequence[Cell]]:
        """Where the steps go back, the program has restarted from a checkpoint, and what it did after that is void."""
        steps, cells = self._steps, self._cells
        if not all(cells):
            is_there = [cell not in GAPS for cell in cells] if 0 in cells else cells
            steps, cells = list(compress(steps, is_there)), list(compress(cells, is_there))
        if all(map(operator.lt, steps, islice(steps, 1, None))):
            return steps, cells
        if not any(steps):  # as MLflow and TensorBoard write it when they are given no step
            return range(len(cells)), cells
        kept, limit = [], math.inf
        for index in reversed(range(len(steps))):
            if steps[index] < limit:
                kept.append(index)
                limit = steps[index]
        return [steps[index] for index in reversed(kept)], [cells[index] for index in reversed(kept)]

    @property
    def steps(self) -> Sequence[float]:
        """Rising, each one once."""
        return self._settled[0]

    @cached_property
    def values(self) -> list[float]:
        """One for each of `steps`."""
        try:
            return list(map(float, self._settled[1]))
        except (ValueError, OverflowError):
            return [math.nan if (value := number(cell)) is None else value for cell in self._settled[1]]

    @property
    def last(self) -> Reading:
        reading = self._latest(self._steps, self._cells, len(self._cells)) or Reading(None, math.nan)
        return reading if self.final is None else reading._replace(value=self.final)

    def best(self, goal: str) -> Reading:
        """The first step with the `min` or `max` finite value; the last step if no value is finite."""
        values, pick, last = self.values, min if goal == "min" else max, self.last
        finite = values if math.isfinite(sum(values)) else list(filter(math.isfinite, values))
        if not finite:
            return last
        best = Reading(self.steps[values.index(value := pick(finite))], value)
        best = best if self.is_numbered or len(values) > 1 else last
        return pick(best, last, key=operator.itemgetter(1)) if math.isfinite(last.value) else best

    def at(self, step: float) -> Reading | None:
        """The latest value up to that step. A metric that was logged once, such as a test score, has it at any step."""
        is_in_order = self._steps[-1] > 0 and is_sorted(self._steps)
        steps, cells = (self._steps, self._cells) if is_in_order else self._settled
        found = self._latest(steps, cells, bisect.bisect_right(steps, step))
        return found or (self.last if len(self.steps) == 1 else None)

    def _latest(self, steps: Sequence[float], cells: Sequence[Cell], stop: int) -> Reading | None:
        for index in reversed(range(stop)):
            if cells[index] not in GAPS and (value := number(cells[index])) is not None:
                return Reading(steps[index] if self.is_numbered else None, value)
        return None


Curves = dict[str, Curve]


def joined(earlier: Curves, later: Curves) -> Curves:
    return earlier | {name: earlier[name].then(curve) if name in earlier else curve for name, curve in later.items()}
