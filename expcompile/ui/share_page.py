"""Share a machine: the `launch.local` settings, what the machine is doing now, and the scripts that come of them."""

import socket
import subprocess
from collections.abc import Mapping

import psutil
import streamlit as st

from expcompile import ConfigError, ExpcompileError
from expcompile.bundled import TEMPLATES
from expcompile.ui.downloads import Files, download_buttons
from expcompile.ui.draft import BLOCK_FILE, BlockDraft, Draft
from expcompile.ui.editor import edit
from expcompile.ui.forms import local_form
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
    """GPUs are read by the dispatcher's own function, so the page shows what it will see."""
    script = (TEMPLATES / "lib" / "gpu_utility.sh").read_text(encoding="utf-8") + "\ngpu_readings\n"
    done = subprocess.run(["bash", "-s"], input=script, capture_output=True, encoding="utf-8", errors="replace")
    st.text(f"Now on {socket.gethostname()}")
    for name, percent in (("CPU", psutil.cpu_percent(interval=0.1)), ("Memory", psutil.virtual_memory().percent)):
        st.progress(percent / 100, f"{name} {percent:.0f}%")
    for line in done.stdout.splitlines():
        id, free, total, load = (int(word) if word.isdigit() else None for word in line.split())
        used = max(0, 1 - free / total) if total and free is not None else 0
        st.progress(used, f"**GPU {id}:** {_amount(load, '%')} load  \n{_amount(free, ' MB')} free")
    if done.returncode and done.stderr.strip():
        say("warning", done.stderr.strip())
    elif not done.stdout:
        st.caption("No GPU was found.")


def _amount(number: int | None, unit: str) -> str:
    return "unknown" if number is None else f"{number:,}{unit}"
