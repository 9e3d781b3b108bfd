"""Resuming a run that has ended, with today's file and the run's own overrides."""

import shlex

import streamlit as st

import expcompile
from expcompile import ExpcompileError, Experiment, Run, UsageError
from expcompile.api.dry_run import resume_summary
from expcompile.ui import run_data
from expcompile.ui.draft import Confirmation
from expcompile.ui.safe_text import Tone, leave_notice, printable, say


@st.dialog("Resume this run?")
def confirm_resume(run: Run, attempts: int) -> None:
    """`attempts` is how many the run had when the page showed it."""
    key = f"overrides-{run.folder}-{attempts}"

    def carry_out() -> None:
        try:
            if run_data.as_it_is_now(run).attempts != attempts:  # a second click, or another tab
                return
            if _summary(run, typed) != shown:  # its file was edited. What was typed since is the user's own change
                raise UsageError(f"what a resume of {run.id} would do has changed since it was shown; look again")
            launch = Confirmation(_compiled(run, st.session_state[key]), run.cluster)
        except (ExpcompileError, OSError) as error:
            leave_notice("error", str(error))
            return
        launch.confirm()
        run_data.forget(run)
        if launch.error or launch.notes:
            leave_notice("error" if launch.error else "info", "\n".join([launch.error, *launch.notes]).strip())

    source = "its file as it is here" if run.host else run.source or "its own settings"
    st.text(printable(f"Resume {run.id} with {source}?"))
    typed = st.text_input("New overrides", key=key, placeholder="slurm.time=8h lr=1e-4")
    shown = _summary(run, typed)
    with st.container(horizontal=True):  # above the summary, whose new lines would move it from under a click
        done = st.button("Resume the run", type="primary", on_click=carry_out)
        if st.button("Leave it") or done:
            st.rerun()
    say(*shown)


def _summary(run: Run, typed: str) -> tuple[Tone, str]:
    try:
        experiment = _compiled(run, typed)
        return "info", f"It compiles on {run.host}." if run.host else resume_summary(experiment)
    except (ExpcompileError, OSError) as error:
        return "error", str(error)


def _compiled(run: Run, typed: str) -> Experiment:
    try:
        overrides = shlex.split(typed)
    except ValueError:
        raise UsageError("a quote in the overrides is never closed") from None
    return expcompile.load(None, overrides, resume=run.folder, on=run.host)
