"""Submitting or running the draft, after a confirmation."""

import shutil
import socket

import streamlit as st

from expcompile import ExpcompileError, load
from expcompile.ui import hosts
from expcompile.ui.draft import Confirmation, Draft
from expcompile.ui.previews import size_of
from expcompile.ui.safe_text import go_to, leave_notice, printable, say, show_problems


def launch_buttons(draft: Draft) -> None:
    if draft.launch and draft.launch.is_over():  # the page was reloaded while it started
        _report(draft, draft.launch)
    if draft.started:  # a reload must not leave any doubt that the click counted
        st.text(printable(f"Started {draft.started}"))
    is_broken, has_slurm = draft.compiled().experiment is None, bool(shutil.which("sbatch"))
    here = st.button("Run here…", disabled=is_broken)
    why_not = None if has_slurm else "sbatch is not on the PATH."
    slurm = st.button("Submit…", type="primary", disabled=is_broken or not has_slurm, help=why_not)
    if (here or slurm) and (experiment := draft.compiled(fresh=True).experiment):
        draft.launch = Confirmation(experiment, "slurm" if slurm else "local")
        _confirm(draft, draft.launch)
    for host in hosts.names():  # a file that does not compile here may do so there
        if st.button(f"Submit on `{host}`…"):
            try:
                draft.launch = Confirmation(load(draft.name, text=draft.yaml.text, on=host), "slurm")
            except (ExpcompileError, OSError) as error:
                leave_notice("error", str(error))
                st.rerun()
            _confirm(draft, draft.launch)


@st.dialog("Start this experiment?")
def _confirm(draft: Draft, launch: Confirmation) -> None:
    if launch.is_over():
        _report(draft, launch)
    experiment, on_slurm = launch.experiment, launch.cluster == "slurm"
    try:
        st.text(printable(f"{experiment.name}: {size_of(experiment)}"))
        request = "\n".join(f"{key}={value}" for key, value in experiment.slurm().items() if value) if on_slurm else ""
        is_set = on_slurm and bool(experiment.setting("launch.rehearsal"))
    except ExpcompileError as error:
        say("error", str(error))
        return
    say("info", request or f"It runs on {socket.gethostname()} itself, outside Slurm.")
    if on_slurm:
        why = "A short, small copy runs first. If it fails, the job is stopped in the queue."
        st.checkbox("Rehearse first", is_set, key="rehearse", help=why)
    show_problems(experiment.warnings)
    if not draft.is_saved:
        st.caption("The editor's text is what runs. The run's folder keeps a copy of it.")
    with st.container(horizontal=True):
        st.button("Submit to Slurm" if on_slurm else "Run now", type="primary", on_click=_start, args=[launch])
        if st.button("Not now"):
            st.rerun()


def _start(launch: Confirmation) -> None:
    """The tick and the click may arrive together, before the dialog is drawn again."""
    launch.rehearse = st.session_state.get("rehearse") if launch.cluster == "slurm" else None
    launch.confirm()


def _report(draft: Draft, launch: Confirmation) -> None:
    draft.launch = None
    if launch.run:
        hosts.forget()
        draft.started, draft.watched = launch.run.id, launch.run.folder
        if launch.notes:
            leave_notice("warning", "\n".join(launch.notes))
        go_to("runs")
    leave_notice("error", "\n".join([launch.error, *launch.notes]))
    st.rerun()
