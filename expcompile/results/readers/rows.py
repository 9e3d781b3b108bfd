"""From rows of named numbers to curves."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, islice, pairwise, repeat
from typing import Any

from expcompile.results.curves import Curve, Curves, is_sorted, number

# What counts the steps, in order of preference
_STEPS = ("trainer/global_step", "train/global_step", "global_step", "step", "_step", "steps", "iteration", "iter")
SPLITS = ("split", "phase", "mode")  # a row with `split: val` has `val/loss`, not `loss`
FOLD = "fold"
_NOT_FINITE = {"NaN", "nan", "Infinity", "-Infinity", "inf", "-inf"}  # strict JSON has these only as text

Row = dict[str, Any]
Column = tuple[list[int], list[float]]  # row numbers, and values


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


def _flat(row: Row) -> Row:
    split = next(filter(None, map(row.get, SPLITS)), None)
    prefix = f"{split}/" if isinstance(split, str) else ""
    return {
        prefix * (name.lower() not in (*_STEPS, "epoch", FOLD)) + name if prefix else name: v
        for name, v in flattened(row)
    }


def curves_of_rows(rows: Iterable[Row]) -> Curves:
    """A row without a step belongs to the step before it."""
    columns: dict[str, Column] = defaultdict(lambda: ([], []))
    count, left = 0, iter(rows)
    while batch := list(islice(left, 256)):  # a column at a time, which takes no Python code for each value
        if not {*map(type, chain.from_iterable(map(dict.values, batch)))} <= {int, float}:
            batch = list(map(_flat, batch))
        for name in dict.fromkeys(chain.from_iterable(batch)):
            has_it = list(map(operator.contains, batch, repeat(name)))
            columns[name][0].extend(compress(range(count, count + len(batch)), has_it))
            columns[name][1].extend(map(operator.itemgetter(name), compress(batch, has_it)))
        count += len(batch)

    def by_row(name: str) -> Sequence[float]:
        numbers, values = columns[name]
        if len(values) == count and {*map(type, values)} == {int}:
            return values
        known, latest = dict(zip(numbers, values, strict=True)), 0.0
        return [latest := whole(known.get(row, latest), latest) for row in range(count)]

    step, epoch = step_and_epoch(columns)
    steps = by_row(step) if step else range(1, count + 1)
    if epoch and not is_sorted(steps) and starts_each_epoch(steps, epochs := by_row(epoch)):
        steps = epochs
    metrics = _by_fold({name: column for name, column in columns.items() if is_metric(name)})
    return {
        name: Curve(steps if len(numbers) == count else [steps[row] for row in numbers], values, bool(step))
        for name, (numbers, values) in metrics.items()
    }


def _by_fold(columns: dict[str, Column]) -> dict[str, Column]:
    """Several folds in one file are several trainings, and the last does not speak for all."""
    key = next((name for name in columns if name.lower() == FOLD), None)
    if key is None or len(set(columns[key][1])) < 2:
        return columns
    prefixes = {row: f"fold_{fold:g}/" for row, fold in zip(*columns.pop(key), strict=True)}
    split: dict[str, Column] = defaultdict(lambda: ([], []))
    for name, column in columns.items():
        for row, value in zip(*column, strict=True):
            numbers, values = split[prefixes.get(row, "") * (name != "epoch") + name]
            numbers.append(row)
            values.append(value)
    return split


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
