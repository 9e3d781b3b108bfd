"""Share a machine: the `launch.local` settings, what the machine is doing now, and the scripts that come of them."""

import socket
from collections.abc import Mapping

import streamlit as st

from expcompile import ConfigError, ExpcompileError
from expcompile.ui.downloads import Files, download_buttons
from expcompile.ui.draft import BLOCK_FILE, BlockDraft, Draft
from expcompile.ui.editor import edit
from expcompile.ui.forms import local_form
from expcompile.ui.machine_load import Gpu, read_machine
from expcompile.ui.open_dialog import BLOCK_EXAMPLE
from expcompile.ui.previews import size_of
from expcompile.ui.safe_text import printable, say, show_code, show_problems

_HEIGHT = 440
_SOURCES = {False: "The experiment", True: "A block script"}


def draw(draft: Draft) -> None:
    readings, work = st.columns([1, 4], gap="medium")
    with work:
        st.session_state["source"] = draft.shares_blocks = draft.shares_blocks or not draft.name
        st.segmented_control(
            "Scripts for",
            list(_SOURCES),
            format_func=_SOURCES.__getitem__,
            required=True,
            key="source",
            on_change=lambda: setattr(draft, "shares_blocks", st.session_state["source"]),
            disabled=not draft.name,
            label_visibility="collapsed",
        )
        if draft.shares_blocks:
            _block_script(draft.blocks)
        else:
            _experiment(draft)
    with st.sidebar:
        has_points = draft.shares_blocks or draft.written(["launch", "sweep"]) is not None
        local_form(draft.blocks if draft.shares_blocks else draft, has_points)
    with readings:
        _readings()


def _experiment(draft: Draft) -> None:
    experiment, problems = draft.compiled()
    if not experiment:
        show_problems(problems)
        return
    try:
        files = experiment.script_files(write=False)
    except ExpcompileError as error:
        say("error", str(error))
        return
    _scripts(files, experiment.script_files)
    st.text(printable(f"{draft.name}{'' if draft.is_saved else ' (not saved)'}: {size_of(experiment)}"))


def _block_script(blocks: BlockDraft) -> None:
    try:
        files, problems = blocks.files() if blocks.script.text.strip() else {}, []
    except ConfigError as error:
        files, problems = {}, list(error.problems)
    left, right = st.columns([2, 3])
    with left:
        edit(blocks.script, "Block script", BLOCK_FILE, problems, _HEIGHT + 50)
    with right:
        show_problems(problems)
        if files:
            _scripts(files, lambda: files)
        else:
            st.caption("Paste a script that is cut into blocks like this one. Each pass through `main` is a point.")
            show_code(BLOCK_EXAMPLE, "bash", 330)


def _scripts(shown: Mapping[str, str], downloaded: Files) -> None:
    with st.container(horizontal=True, gap="xsmall"):
        download_buttons(list(shown), downloaded, "scripts")
    for tab, text in zip(st.tabs(list(shown), key="script", on_change="rerun"), shown.values(), strict=True):
        if tab.open:
            with tab:
                show_code(text, "bash", _HEIGHT)


@st.fragment(run_every=3)
def _readings() -> None:
    readings = read_machine()
    st.text(f"Now on {socket.gethostname()}")
    st.progress(readings.cpu / 100, f"CPU {readings.cpu:.0f}%")
    st.progress(readings.memory / 100, f"Memory {readings.memory:.0f}%")
    for gpu in readings.gpus:
        st.progress(
            _used_share(gpu), f"**GPU {gpu.id}:** {_amount(gpu.load, '%')} load  \n{_amount(gpu.free_mb, ' MB')} free"
        )
    if readings.gpu_error:
        say("warning", readings.gpu_error)
    elif not readings.gpus:
        st.caption("No GPU was found.")


def _used_share(gpu: Gpu) -> float:
    return max(0, 1 - gpu.free_mb / gpu.total_mb) if gpu.total_mb and gpu.free_mb is not None else 0


def _amount(number: int | None, unit: str) -> str:
    return "unknown" if number is None else f"{number:,}{unit}"
