"""From rows of named numbers to curves."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from expcompile.results.curves import Curve, Curves, number

# What counts the steps, in order of preference
_STEPS = ("trainer/global_step", "train/global_step", "global_step", "step", "_step", "steps", "iteration", "iter")
SPLITS = ("split", "phase", "mode")  # a row with `split: val` has `val/loss`, not `loss`
_NOT_FINITE = {"NaN", "nan", "Infinity", "-Infinity", "inf", "-inf"}  # strict JSON has these only as text

Row = dict[str, Any]


def step_and_epoch(names: Iterable[str]) -> tuple[str | None, str | None]:
    by_lower_case = {name.lower(): name for name in names}
    epoch = by_lower_case.get("epoch")
    return next((by_lower_case[name] for name in _STEPS if name in by_lower_case), epoch), epoch


def flattened(row: Row, prefix: str = "") -> Iterator[tuple[str, float]]:
    """Its numbers. W&B marks pictures and tables with `_type`."""
    for name, value in row.items():
        if type(value) in (int, float):
            yield prefix + name, value
        elif isinstance(value, dict) and "_type" not in value:
            yield from flattened(value, f"{prefix}{name}.")
        elif isinstance(value, str) and value in _NOT_FINITE:
            yield prefix + name, float(value)


def curves_of_rows(rows: Iterable[Row]) -> Curves:
    """A row without a step belongs to the step before it."""
    columns: dict[tuple[str, str], tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
    count = 0
    for count, row in enumerate(rows, 1):
        split = row.get("split") or row.get("phase") or row.get("mode")
        prefix = f"{split}/" if isinstance(split, str) else ""
        for name, value in flattened(row):
            numbers, values = columns[prefix, name]
            numbers.append(count)
            values.append(value)
    step, epoch = step_and_epoch(name for _, name in columns)

    def by_row(wanted: str | None) -> Sequence[float]:
        known = {n: v for (_, name), column in columns.items() if name == wanted for n, v in zip(*column, strict=True)}
        latest: float = 0
        return [latest := whole(known.get(row, latest), latest) for row in range(count + 1)]

    steps = by_row(step) if step else range(count + 1)
    if step != epoch and epoch and starts_each_epoch(steps, epochs := by_row(epoch)):
        steps = epochs
    return {
        prefix + name: Curve([steps[row] for row in numbers], values, bool(step))
        for (prefix, name), (numbers, values) in columns.items()
        if is_metric(name)
    }


def is_metric(name: str) -> bool:
    return bool(name) and not name.startswith("_") and name.lower() not in _STEPS


def whole(step: float, otherwise: float) -> float:
    """12.0 as 12."""
    return otherwise if not -1e18 < step < 1e18 else int(step) if step == int(step) else step


def starts_each_epoch(steps: Sequence[float], epochs: Sequence[float]) -> bool:
    """Such steps count batches. Those of a restart go back as well, but then the epoch does not rise."""
    rises = [now < then for (then, now), (a, b) in zip(pairwise(steps), pairwise(epochs), strict=True) if b > a]
    return sum(rises) * 2 >= len(rises) and any(rises)


def numbers_in(texts: Iterable[tuple[str, str | None]]) -> Row:
    """A row whose values are all text."""
    row = {name: number(text) if name not in SPLITS else text for name, text in texts if text}
    return {name: value for name, value in row.items() if value is not None}
