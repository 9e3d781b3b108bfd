"""Runs: a table that refreshes itself, and one run in detail."""

from __future__ import annotations

import time
from collections.abc import Sequence

import streamlit as st

from expcompile.runs import control
from expcompile.runs.folder import Run
from expcompile.runs.states import RunStatus, State
from expcompile.ui import charts, watching
from expcompile.ui.draft import Draft
from expcompile.ui.showing import Tone, attempt, leave_notice, printable, say, show_code

_REFRESH_SECONDS = 3
_ROW, _MOST_ROWS_IN_VIEW, _HEIGHT = 28, 6, 280


def draw(draft: Draft) -> None:
    # Outside the part that refreshes itself, which would close the dialog.
    if asked := st.session_state.pop("asked", None):
        _confirm(*asked)
    _runs(draft)


@st.fragment(run_every=_REFRESH_SECONDS)
def _runs(draft: Draft) -> None:
    found, damaged = watching.all_statuses()
    if found:
        by_folder = {status.run.folder: status for status in found}
        draft.watched = draft.watched if draft.watched in by_folder else found[0].run.folder
        _table(draft, found)
        if len(found) == watching.MOST_RUNS:
            st.caption(f"The newest {len(found)} runs. `expcompile status` lists them all.")
        _details(draft, by_folder)
    else:
        say("info", "No run was started from this folder yet. Submit or run one from Compose.")
    for message in damaged[:5]:
        say("warning", message)


def _table(draft: Draft, found: Sequence[RunStatus]) -> None:
    import pandas

    def watch_clicked_row() -> None:
        for row, _ in st.session_state["table"].selection.cells:
            draft.watched = found[row].run.folder

    table = pandas.DataFrame([_row(status) for status in found])
    colours = [f"color: {charts.colour(status.overall)}; font-weight: 600" for status in found]
    st.dataframe(
        table.style.apply(lambda _: colours, subset=["State"]),
        key="table",
        hide_index=True,
        row_height=_ROW,
        height=_ROW * min(len(found), _MOST_ROWS_IN_VIEW) + 33,
        on_select=watch_clicked_row,
        selection_mode="single-cell",
    )


def _row(status: RunStatus) -> dict[str, str]:
    state = status.overall
    row = {
        "Name": status.run.record["name"],
        "State": state.state,
        "Created": time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(status.run.record["created"])),
        "Elapsed": state.elapsed_text,
        "Job": state.job[:40] or status.run.attempt["where"],
        "Nodes": state.nodes[:40],
        "Detail": status.remarks,
    }
    return {column: printable(text) for column, text in row.items()}


def _details(draft: Draft, by_folder: dict[str, RunStatus]) -> None:
    status = by_folder[draft.watched]
    with st.container(horizontal=True, vertical_alignment="center"):
        if st.session_state.get("watched") != draft.watched:
            st.session_state["watched"] = draft.watched
        st.selectbox(
            "Run",
            list(by_folder),
            format_func=lambda folder: printable(by_folder[folder].run.id),
            key="watched",
            on_change=lambda: setattr(draft, "watched", st.session_state["watched"]),
            label_visibility="collapsed",
            width=380,
        )
        with st.container(width="stretch"):
            _verdict(status.run.record["name"], status.overall)
        _actions(status)
    grid, rest = st.columns([2, 3], gap="medium") if status.units else (None, st.container())
    unit = None
    if grid:
        with grid:
            unit = charts.grid(status)
            if unit:
                _verdict(unit.label, unit)
            else:
                st.caption("Click a cell for its log.")
    with rest:
        log, timeline, compare = st.tabs(["Log", "Timeline", "Compare configs"], key="detail", on_change="rerun")
        if log.open:
            with log:
                _log(status, unit)
        if timeline.open:
            with timeline:
                charts.timeline(status.units or [s.overall._replace(label=s.run.id) for s in by_folder.values()])
        if compare.open:
            with compare:
                _compare(status.run, [other.run for other in by_folder.values() if other is not status])


def _verdict(name: str, state: State) -> None:
    tones: dict[str, Tone] = {"COMPLETED": "success", "CANCELLED": "warning"}
    detail = state.remarks
    text = f"{name}: {state.state}" + (f": {detail}" if detail and detail.upper() != state.state else "")
    say(tones.get(state.state, "error" if state.has_ended else "info"), text)


def _actions(status: RunStatus) -> None:
    fell_short = any(state.has_ended and state.state != "COMPLETED" for state in (status.overall, *status.units))
    is_possible = {"Cancel": not status.overall.has_ended, "Retry": fell_short}
    for action, possible in is_possible.items():
        if st.button(f"{action}…", disabled=not possible, key=action):
            st.session_state["asked"] = action, status.run, len(status.run.record["attempts"])
            st.rerun()


@st.dialog("Are you sure?")
def _confirm(action: str, shown: Run, attempts: int) -> None:
    def carry_out() -> None:
        run = Run(shown.folder)
        if len(run.record["attempts"]) != attempts:  # a second click, or another tab
            return
        notes: list[str] = []
        did_something = control.cancel(run) if action == "Cancel" else control.retry(run, notes.append)
        watching.forget(run)
        if notes or not did_something:
            leave_notice("info", "\n".join(notes) or f"There was nothing to {action.lower()} in {run.id}.")

    consequence = (
        "Its jobs are stopped." if action == "Cancel" else "What failed or never ran starts again, as recorded."
    )
    st.text(printable(f"{action} {shown.id}? {consequence}"))
    with st.container(horizontal=True):
        done = st.button(f"{action} the run", type="primary", on_click=attempt, args=(carry_out,))
        if st.button("Leave it") or done:
            st.rerun()


def _log(status: RunStatus, unit: State | None) -> None:
    """Until a cell is chosen: the first unit that failed, else the run's own log, else the first unit that started."""
    started = [state for state in status.units if state.start]
    failed = [state for state in started if state.has_ended and state.state not in ("COMPLETED", "CANCELLED")]
    for state in [unit] if unit else [*failed[:1], status.overall, *started[:1]]:
        if names := watching.logs_in(state.folder):
            break
    else:
        st.caption("Nothing has been logged yet.")
        return
    has_failed = state.has_ended and state.state != "COMPLETED"
    with st.container(horizontal=True, vertical_alignment="center"):
        first = names.index("log.err") if has_failed and "log.err" in names else 0
        name = st.selectbox("Log", names, first, label_visibility="collapsed", width=160)
        st.text(printable(f"The end of {f'the log of {state.label}' if state.label else 'the log'}"))
    with st.container(key="log"):
        show_code(watching.end_of_log(f"{state.folder}/{name}"), None, _HEIGHT)


def _compare(run: Run, others: list[Run]) -> None:
    if not others:
        st.caption("There is no other run to compare it with.")
        return
    by_folder = {other.folder: other for other in others}
    folder = st.selectbox(
        "With", list(by_folder), format_func=lambda f: printable(by_folder[f].id), width=380, key="with"
    )
    if difference := watching.config_difference(by_folder[folder], run):
        show_code(difference, "diff", _HEIGHT)
    else:
        say("info", "Their files, overrides and sites are the same.")
