"""Runs: a table that refreshes itself, and one run in detail."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import streamlit as st

from expcompile import ExpcompileError, Run, Status, TaskStatus
from expcompile.ui import charts, run_data
from expcompile.ui.draft import Draft
from expcompile.ui.resume_dialog import confirm_resume
from expcompile.ui.safe_text import Tone, attempt, printable, say, show_code

_REFRESH_SECONDS = 3
_ROW, _MOST_ROWS_IN_VIEW, _HEIGHT = 28, 6, 280


class _Outcome(NamedTuple):
    """What came of a Cancel or a Retry. It is shown until another run is, or the run's state changes."""

    tone: Tone
    text: str
    about: tuple[str, str] | None = None


def draw(draft: Draft) -> None:
    # Outside the part that refreshes itself, which would close the dialog.
    if asked := st.session_state.pop("asked", None):
        if asked[0] == "Resume":
            confirm_resume(asked[1].run, asked[2])
        else:
            _confirm(*asked)
    _runs(draft)


@st.fragment(run_every=_REFRESH_SECONDS)
def _runs(draft: Draft) -> None:
    found, damaged = run_data.all_statuses()
    if found:
        by_folder = {status.run.folder: status for status in found}
        draft.watched = draft.watched if draft.watched in by_folder else found[0].run.folder
        _table(draft, found)
        if len(found) == run_data.MOST_RUNS:
            st.caption(f"The newest {len(found)} runs. `expcompile status` lists them all.")
        _details(draft, by_folder)
    else:
        say("info", "No run was started from this folder yet. Submit or run one from Compose.")
    for message in damaged[:5]:
        say("warning", message)


def _table(draft: Draft, found: Sequence[Status]) -> None:
    import pandas

    # A selection is a row's number. So other rows, or a run that was chosen elsewhere, make a new table.
    folders = [status.run.folder for status in found]
    key, shown = st.session_state.get("table", ("no table yet", []))
    row, cells = folders.index(draft.watched), st.session_state.get(key, {}).get("selection", {}).get("cells", ())
    if shown != folders or any(selected != row for selected, _ in cells):
        key = f"table-{time.monotonic_ns()}"
        st.session_state["table"] = key, folders

    def watch_clicked_row() -> None:
        if st.session_state["table"][0] == key:  # the browser may still report the table before it
            for clicked, _ in st.session_state[key]["selection"]["cells"]:
                draft.watched = folders[clicked]

    table = pandas.DataFrame([_row(status) for status in found])
    colours = [f"color: {charts.colour(status.overall)}; font-weight: 600" for status in found]
    marks = ["background-color: #3b82d626" * (folder == draft.watched) for folder in folders]
    st.dataframe(
        table.style.apply(lambda _: colours, subset=["State"]).apply(lambda _: marks),
        key=key,
        hide_index=True,
        row_height=_ROW,
        height=_ROW * min(len(found), _MOST_ROWS_IN_VIEW) + 33,
        on_select=watch_clicked_row,
        selection_mode="single-cell",
    )


def _row(status: Status) -> dict[str, str]:
    state = status.overall
    counts = Counter(map(charts.state_name, status.rows))
    summary = ", ".join(f"{count:,} {name.lower()}" for name, count in counts.items())
    row = {
        "Name": f"{status.run.host}:{status.run.name}" if status.run.host else status.run.name,
        "State": state.state,
        "Created": time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(status.run.created)),
        "Elapsed": state.elapsed_text,
        "Job": state.job[:40] or status.run.cluster,
        "Nodes": state.nodes[:40],
        "Detail": "; ".join(filter(None, (summary, state.remarks))),
    }
    return {column: printable(text) for column, text in row.items()}


def _details(draft: Draft, by_folder: dict[str, Status]) -> None:
    status = by_folder[draft.watched]
    with st.container(horizontal=True, vertical_alignment="center"):
        ids = {folder: other.run.id for folder, other in by_folder.items()}
        _choose("Run", ids, draft.watched, lambda folder: setattr(draft, "watched", folder), 380)
        with st.container(width="stretch"):
            _verdict(status.run.name, status.overall)
        _actions(status)
    _show_outcome(status)
    if status.failed_tasks or status.overall.state == "FAILED":
        why = st.expander("Why it failed", key="why", on_change="rerun")
        if why.open:  # it reads the logs of every failed task
            with why:
                attempt(lambda: st.code(printable(status.run.why()), language=None, wrap_lines=True))
    grid, rest = st.columns([2, 3], gap="medium") if status.rows else (None, st.container())
    task = None
    if grid:
        with grid:
            task = charts.grid(status)
            if task:
                _verdict(task.label, task)
            else:
                st.caption("Click a cell for its log.")
    with rest:
        log, timeline, compare = st.tabs(["Log", "Timeline", "Compare configs"], key="detail", on_change="rerun")
        if log.open:
            with log:
                _log(status, task)
        if timeline.open:
            with timeline:
                charts.timeline(status.rows or [s.overall._replace(label=s.run.id) for s in by_folder.values()])
        if compare.open:
            with compare:
                others = [other.run for other in by_folder.values() if other is not status]
                _compare(status.run, [other for other in others if other.host == status.run.host])


def _choose(label: str, options: dict[str, str], chosen: str, keep: Callable[[str], None], width: int) -> None:
    """A box for each value. The browser may report the box before it once more, which is no choice."""
    key = f"{label}-{hash(chosen)}"
    st.selectbox(
        label,
        list(options),
        list(options).index(chosen),
        lambda option: printable(options[option]),
        key=key,
        on_change=lambda: keep(st.session_state[key]) if st.session_state[key] != chosen else None,
        label_visibility="collapsed",
        width=width,
    )


def _verdict(name: str, state: TaskStatus) -> None:
    tones: dict[str, Tone] = {"COMPLETED": "success", "CANCELLED": "warning", "SKIPPED": "info"}
    shown, detail = charts.state_name(state), state.remarks.removeprefix("skipped, since ")
    text = f"{name}: {shown}" + (f": {detail}" if detail and detail.upper() != shown else "")
    say(tones.get(shown, "error" if state.has_ended else "info"), text)


def _actions(status: Status) -> None:
    run, has_ended = status.run, status.has_ended
    is_possible = {"Cancel": not has_ended, "Retry": status.can_retry, "Resume": has_ended and not run.is_shell_sweep}
    for action, possible in is_possible.items():
        if st.button(f"{action}…", disabled=not possible, key=f"{action}-{printable(run.folder)}"):
            st.session_state["asked"] = action, status, run.attempts
            st.rerun()


@st.dialog("Are you sure?")
def _confirm(action: str, shown: Status, attempts: int) -> None:
    def carry_out() -> None:
        notes: list[str] = []
        tone: Tone = "info"
        try:
            run = run_data.as_it_is_now(shown.run)
            if action == "Retry" and run.attempts != attempts:  # a second click, or another tab
                notes.append(f"{run.id} has been started again already.")
            elif not (run.cancel() if action == "Cancel" else run.retry(notify=notes.append)):
                notes.append(f"There was nothing to {action.lower()} in {run.id}.")
        except (ExpcompileError, OSError) as error:
            tone, notes = "error", [*notes, str(error)]
        run_data.forget(shown.run)
        st.session_state["outcome"] = _Outcome(tone, "\n".join(notes))

    job = f", job {shown.overall.job[:40]}" if shown.overall.job else ""
    consequence = "Its jobs are stopped." if action == "Cancel" else "What failed or never ran starts again."
    st.text(printable(f"{action} {shown.run.id} ({shown.overall.state}{job})?\n{consequence}"))
    with st.container(horizontal=True):
        done = st.button(f"{action} the run", type="primary", on_click=carry_out)
        if st.button("Leave it") or done:
            st.rerun()


def _show_outcome(status: Status) -> None:
    outcome: _Outcome = st.session_state.get("outcome", _Outcome("info", ""))
    about = status.run.folder, status.overall.state
    with st.container(key="outcome"):  # always there, so that what follows keeps its place
        if outcome.text and outcome.about in (None, about):
            st.session_state["outcome"] = outcome._replace(about=about)
            say(outcome.tone, outcome.text)
        else:
            st.session_state.pop("outcome", None)


def _log(status: Status, task: TaskStatus | None) -> None:
    """Until one is chosen: the first task that failed, else the run's own log, else the first task that started."""
    folder, chosen = st.session_state.get("chosen_log", ("", ""))
    started = [state for state in status.rows if state.start]
    failed = [state for state in started if state.has_ended and state.state not in ("COMPLETED", "CANCELLED")]
    kept = [state for state in (status.overall, *started) if state.folder == folder]
    for state in [task] if task else [*kept, *failed[:1], status.overall, *started[:1]]:
        if names := run_data.logs_in(status.run.host, state.folder):
            break
    else:
        st.caption("Nothing has been logged yet.")
        return
    has_failed = state.has_ended and state.state != "COMPLETED"
    name = "log.err" if has_failed and "log.err" in names else names[0]
    name = chosen if state.folder == folder and chosen in names else name

    def keep(choice: str) -> None:
        st.session_state["chosen_log"] = state.folder, choice

    with st.container(horizontal=True, vertical_alignment="center"):
        _choose("Log", {name: name for name in names}, name, keep, 160)
        st.text(printable(f"The end of {f'the log of {state.label}' if state.label else 'the log'}"))
    with st.container(key="log"):
        show_code(run_data.end_of_log(status.run.host, state.folder, name), None, _HEIGHT)


def _compare(run: Run, others: list[Run]) -> None:
    if not others:
        st.caption("There is no other run to compare it with.")
        return
    by_folder = {other.folder: other for other in others}
    folder = st.selectbox(
        "With", list(by_folder), format_func=lambda f: printable(by_folder[f].id), width=380, key="with"
    )
    if difference := run.diff(by_folder[folder]):
        show_code(difference, "diff", _HEIGHT)
    else:
        say("info", "Their files, overrides, sites, code and recorded variables are the same.")
