"""Pictures of states: a grid of a run's points or stages, and a timeline."""

import heapq
import itertools
from collections.abc import Sequence

import streamlit as st

from expcompile import Status, TaskStatus
from expcompile.ui.safe_text import component, printable

_COLOURS = {"COMPLETED": "#2e8b57", "RUNNING": "#2f74c8", "PENDING": "#8a94a3", "CANCELLED": "#a8802c"}
_COLOURS["SKIPPED"] = "#566070"
_FAILURE, _OTHER = "#cf3434", "#8661c5"
_MOST_NAMED_BARS, _MOST_BARS = 24, 1000


def state_name(state: TaskStatus) -> str:
    """A stage whose output was there already has nothing left to do, but did not run."""
    return "SKIPPED" if state.state == "COMPLETED" and state.detail.startswith("skipped") else state.state


def colour(state: TaskStatus) -> str:
    return _COLOURS.get(state_name(state), _FAILURE if state.has_ended else _OTHER)


def grid(status: Status) -> TaskStatus | None:
    """A cell for each task. Gives the one that was clicked."""
    tasks, key = status.rows, f"grid-{status.run.folder.encode(errors='replace').hex()}"
    legend = {name: colour(task) for name, task in {state_name(task): task for task in tasks}.items()}
    codes = {state: code for code, state in enumerate(legend)}
    # The points that differ only in their last value, so that each column of a grid sweep is one value.
    _, first_row = next(itertools.groupby(task.label.rpartition(" ")[0] for task in tasks))
    data = {
        "labels": printable("\n".join(task.label for task in tasks)),
        "states": [codes[state_name(task)] for task in tasks],
        "legend": list(legend.items()),
        "columns": len(list(first_row)),
    }
    chosen = component("grid")(key=key, data=data, on_chosen_change=lambda: None).get("chosen")
    return next((task for task in tasks if printable(task.label) == chosen), None) if chosen else None


def timeline(states: Sequence[TaskStatus]) -> None:
    """A bar for each state that has started, named by its label. Many of them share rows, like jobs on GPUs."""
    started = sorted(
        ((state.start, state.start + max(state.elapsed or 0, 0.2), state) for state in states if state.start),
        key=lambda bar: bar[0],
    )
    if not started:
        st.caption("Nothing has started yet.")
        return
    if len(started) > _MOST_BARS:
        st.caption(f"The last {_MOST_BARS:,} of {len(started):,} to start.")
        started = started[-_MOST_BARS:]
    is_named = len(started) <= _MOST_NAMED_BARS
    rows = [printable(state.label) for _, _, state in started if is_named]
    busy: list[tuple[float, str]] = []
    for start, end, _ in () if is_named else started:
        rows.append(heapq.heappop(busy)[1] if busy and busy[0][0] <= start else str(len(busy)))
        heapq.heappush(busy, (end, rows[-1]))
    bars = [
        {"row": row, "name": printable(s.label), "state": state_name(s), "start": start * 1000, "end": end * 1000}
        for row, (start, end, s) in zip(rows, started, strict=True)
    ]
    legend = {state_name(state): colour(state) for _, _, state in started}
    scale = {"domain": list(legend), "range": list(legend.values())}
    is_long = max(end for _, end, _ in started) - started[0][0] > 12 * 3600
    time_axis = {"format": "%b %d %H:%M" if is_long else "%H:%M:%S", "tickCount": 5, "tickMinStep": 1000, "grid": True}
    encoding = {
        "x": {"field": "start", "type": "temporal", "title": None, "axis": time_axis},
        "x2": {"field": "end"},
        "y": {"field": "row", "sort": None, "title": None, "axis": {"labelLimit": 260} if is_named else None},
        "color": {"field": "state", "scale": scale, "legend": {"orient": "bottom", "title": None}},
        "tooltip": [{"field": "name"}, {"field": "state"}],
    }
    height = 90 + min(24 * len(set(rows)), 24 * _MOST_NAMED_BARS)
    st.vega_lite_chart(bars, {"mark": "bar", "encoding": encoding}, height=height, width="stretch")
