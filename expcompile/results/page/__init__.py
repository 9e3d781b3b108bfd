"""One HTML page that carries its data, style and script, so that it opens anywhere."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2

from expcompile.results.exports import Table, setting_text
from expcompile.results.plots import Line
from expcompile.results.ranking import Row

MAX_CURVES, MAX_METRICS = 40, 24  # a large sweep must still give a page that opens at once


def render(
    table: Table, rows: Sequence[Row], metrics: Sequence[str], curves: Callable[[Row], dict[str, Line]], **about: Any
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    metrics, settings = metrics[:MAX_METRICS], list(dict.fromkeys(key for row in rows for key in row.settings))

    def plotted(place: int, row: Row) -> dict[str, Any]:
        """In lists, since a name such as `__proto__` is no key in JavaScript."""
        lines = curves(row) if place < MAX_CURVES else {}
        return {
            "label": row.label,
            "counts": row.counts,
            "settings": [_coordinate(row.settings.get(key)) for key in settings],
            "values": _finite([row.metrics.get(name, math.nan) for name in metrics]),
            "std": _finite([row.std.get(name, math.nan) for name in metrics]),
            "lines": [
                (one := lines.get(name)) and [one.steps, _finite(one.values), _finite(one.std)] for name in metrics
            ],
        }

    data = {"settings": settings, "metrics": metrics, "rows": [plotted(place, row) for place, row in enumerate(rows)]}
    headings, *cells = table.texts()
    return environment.get_template("results.html.j2").render(
        about, data=data, headings=headings, cells=cells, first_metric=table.first_metric, most_curves=MAX_CURVES
    )


def _coordinate(value: Any) -> float | str:
    return value if type(value) in (int, float) and abs(value) < 1e300 else setting_text(value)


def _finite(values: Sequence[float]) -> list[float | None]:
    return [float(f"{value:.7g}") if abs(value) < 1e300 else None for value in values]
