"""Curves to draw: thinned, and with `over` as a mean within a band."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from expcompile.results.curves import Curve
from expcompile.results.entries import Entry
from expcompile.results.ranking import mean_and_std


class Line(NamedTuple):
    """A row's curve. `std` is empty unless it is the mean of several."""

    steps: list[float]
    values: list[float]
    std: list[float]


def lines_of(entries: Sequence[Entry], metrics: Collection[str], points: int) -> dict[str, Line]:
    """By metric. A mean covers the steps that all of the entries reached."""
    grids: dict[str, list[float]] = {}
    samples: dict[str, list[list[float | None]]] = defaultdict(list)
    for entry in entries:
        for name, curve in entry.sources.read([]).items():
            if name in metrics and len(curve.steps) > 1:
                grid = grids[name] = grids.get(name) or _thinned(curve.steps, points)
                samples[name].append([_value_at(curve, step) for step in grid])
    lines = {}
    for name, grid in grids.items():
        columns = zip(grid, zip(*samples[name], strict=True), strict=True)
        whole = {
            step: mean_and_std([v for v in values if v is not None]) for step, values in columns if None not in values
        }
        spread = [std for _, std in whole.values()] if samples[name][1:] else []
        lines[name] = Line(list(whole), [mean for mean, _ in whole.values()], spread)
    return lines


def _thinned(steps: Sequence[float], points: int) -> list[float]:
    return sorted({*steps[:: math.ceil(len(steps) / points)], steps[-1]})


def _value_at(curve: Curve, step: float) -> float | None:
    """Seeds need not log at the same steps, so between two it is on the line that joins them."""
    steps, values = curve.steps, curve.values
    if not steps[0] <= step <= steps[-1]:
        return None
    if steps[index := bisect.bisect_left(steps, step)] == step:
        return values[index]
    share = (step - steps[index - 1]) / (steps[index] - steps[index - 1])
    return values[index - 1] + share * (values[index] - values[index - 1])
