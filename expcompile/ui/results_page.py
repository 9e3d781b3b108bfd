"""Results: the table that `expcompile results` prints, with curves and parameter plots."""

import contextlib
import math
import shlex
from typing import Any

import streamlit as st

from expcompile import ExpcompileError, list_runs
from expcompile.api.results import Results, read_results
from expcompile.ui.downloads import download_buttons
from expcompile.ui.draft import Draft
from expcompile.ui.safe_text import printable, say

_MOST_RUNS, _MOST_CURVES, _MOST_PLOTS = 500, 10, 6


def draw(draft: Draft) -> None:
    runs = {run.folder: run for run in reversed(list_runs()[-_MOST_RUNS:])}
    if not runs:
        say("info", "No run was started from this folder yet. Submit or run one from Compose.")
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        first = draft.watched if draft.watched in runs else next(iter(runs))
        chosen = st.multiselect("Runs", list(runs), [first], lambda folder: printable(runs[folder].id), key="runs")
        try:
            results = _chosen_results(chosen) if chosen else None
        except (ExpcompileError, OSError) as error:
            results = None
            say("error", str(error))
        st.button("Refresh")
    if results:
        _show(results)


def _chosen_results(folders: list[str]) -> Results:
    plain = read_results(*folders)
    if not plain.metrics:
        return plain
    metric = st.selectbox("Metric", plain.metrics, format_func=printable, width=220)
    # A guess, which the box shows and the reader can change.
    is_cost = any(word in metric.lower() for word in ("loss", "err", "perplexity", "ppl", "mse", "mae", "wer"))
    usual = plain.goal if metric == plain.metric and plain.goal else "min" if is_cost else "max"
    goal = st.selectbox("Goal", ["min", "max"], int(usual == "max"), width=90)
    at = st.selectbox("Step", ["last", "best"], int(plain.at == "best"), width=90)
    over = st.multiselect("Average over", plain.settings, format_func=printable, placeholder="nothing", width=200)
    return read_results(*folders, metric=[metric, *plain.metrics], goal=goal, at=at, over=over)


def _show(results: Results) -> None:
    import pandas

    if results.notes:
        say("warning", "\n".join(results.notes))
    headings, *cells = ([printable(cell) for cell in row] for row in results.texts())
    st.dataframe(
        pandas.DataFrame(cells, columns=headings), hide_index=True, row_height=28, height=min(len(cells), 8) * 28 + 33
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        overrides = []
        with contextlib.suppress(ExpcompileError):  # there may be no winner
            overrides = results.overrides()
        if overrides:
            st.text("The winner's overrides")
            with st.container(key="winner", width="stretch"):
                st.code(printable(shlex.join(overrides)), None, wrap_lines=True)
        download_buttons(["results.csv"], lambda: {"results.csv": results.to_csv()}, "results")
        download_buttons(["results.html"], lambda: {"results.html": results.to_html()}, "results")
    if results.metric:
        _curves(results, results.metric)
        for column, key in zip([*st.columns(3)] * 2, results.settings[:_MOST_PLOTS], strict=False):
            with column:
                _by_setting(results, key, results.metric)


def _curves(results: Results, metric: str) -> None:
    points = []
    for place, row in enumerate(results.rows[:_MOST_CURVES], 1):
        steps, values, std = results.curves(row).get(metric) or ([], [], [])
        points += [
            {"row": printable(f"{place}: {row.label}"), "step": step, **_spread(value, spread)}
            for step, value, spread in zip(steps, values, std or [0] * len(steps), strict=True)
            if math.isfinite(value)
        ]
    if points:
        encoding = {
            "x": {"field": "step", "type": "quantitative"},
            "color": {"field": "row", "sort": None, "title": None, "legend": {"labelLimit": 320, "symbolOpacity": 1}},
        }
        _chart(points, metric, encoding, {"type": "area", "opacity": 0.16}, "line", 320)
    if results.rows[_MOST_CURVES:]:
        st.caption(f"The curves of the first {_MOST_CURVES} rows.")


def _by_setting(results: Results, key: str, metric: str) -> None:
    rows = [row for row in results.rows if row.rank]
    values: list[Any] = [row.settings.get(key) for row in rows]
    is_number = all(type(value) in (int, float) and math.isfinite(value) for value in values)
    axis: dict[str, Any] = {"field": "setting", "title": printable(key), "type": "ordinal", "axis": {"labelAngle": 0}}
    if is_number and len(set(map(str, values))) > 6:
        is_wide = 0 < min(values) <= max(values) / 50
        axis |= {"type": "quantitative", "scale": {"type": "log"} if is_wide else {"zero": False}}
    points = [
        {"row": printable(row.label), "setting": value if is_number else printable(str(value))}
        | _spread(row.metrics[metric], row.std.get(metric, 0))
        for row, value in zip(rows, values, strict=True)
    ]
    if points:
        _chart(points, metric, {"x": axis}, "rule", {"type": "circle", "size": 70}, 240)


def _spread(value: float, std: float) -> dict[str, float]:
    return {"value": value, "low": value - std, "high": value + std}


def _chart(points: list[Any], metric: str, encoding: dict[str, Any], spread: Any, middle: Any, height: int) -> None:
    """The fields have names of ours, since Vega reads a dot or a bracket in one as a path."""
    y = {"type": "quantitative", "title": printable(metric), "scale": {"zero": False}}
    layers = [
        {"mark": spread, "encoding": {"y": {"field": "low", **y}, "y2": {"field": "high"}}},
        {"mark": middle, "encoding": {"y": {"field": "value", **y}, "tooltip": [{"field": "row"}, {"field": "value"}]}},
    ]
    st.vega_lite_chart(points, {"encoding": encoding, "layer": layers}, height=height, width="stretch")
