"""The ways to start: a demo, a file of the project, an upload, or a pasted script."""

from collections.abc import Callable
from pathlib import Path

import streamlit as st

from expcompile import ExpcompileError
from expcompile.advice.demos import demos as described_demos
from expcompile.api.files import decode
from expcompile.importing import import_script
from expcompile.ui import project_files
from expcompile.ui.draft import Draft
from expcompile.ui.project_files import unused_name
from expcompile.ui.safe_text import go_to, say

BLOCK_EXAMPLE = """\
##### setup
out=results
#####

##### loop
for seed in 0 1 2; do
#####

##### main
python train.py --seed "$seed" --out "$out"
#####

#####
done
#####
"""


@st.dialog("Start from", width="medium")
def open_dialog(draft: Draft) -> None:
    if not draft.is_saved:
        say("warning", f"{draft.name} has changes that are not saved. Opening another experiment drops them.")
    choose_start(draft)


def choose_start(draft: Draft) -> None:
    demo, file, upload, sbatch, blocks = st.tabs(["Demo", "Project file", "Upload", "sbatch script", "Block script"])
    with demo:
        demos = [f"{name}.yaml" for name in described_demos()]
        name = st.selectbox("Demo", demos, demos.index("single.yaml"))
        st.caption("It is copied into `demo_configs/` with the programs that it runs. No file is overwritten.")
        _button("Open the demo", True, lambda: draft.open(project_files.copy_demo(name)))
    with file:
        hint = "Choose a file, or type its path"
        path = st.selectbox("File", project_files.experiments(), None, placeholder=hint, accept_new_options=True)
        _button("Open the file", path, lambda: draft.open(path or ""))
    with upload:
        sent = st.file_uploader("Experiment file", ["yaml", "yml"])
        title, data = (sent.name, sent.getvalue()) if sent else ("", b"")
        _button("Open the upload", sent, lambda: draft.begin(unused_name(Path(title).stem), decode(data, title)))
    with sbatch:
        script = st.text_area("Paste an sbatch script", height=260, placeholder="#!/bin/bash\n#SBATCH --nodes=2")
        _button("Import the script", True, lambda: _begin_import(draft, script))
    with blocks:
        loops = st.text_area("Paste a block script", height=260, placeholder=BLOCK_EXAMPLE)
        _button("Use the block script", True, lambda: _begin_blocks(draft, loops), page="share")


def _button(label: str, is_ready: object, action: Callable[[], object], page: str = "") -> None:
    if st.button(label, type="primary", disabled=not is_ready):
        try:
            action()
        except (ExpcompileError, OSError) as error:
            say("error", str(error))
        else:
            go_to(page)


def _begin_import(draft: Draft, script: str) -> None:
    imported = import_script(script, "pasted.sh")
    draft.begin(unused_name("imported"), imported.yaml, imported.problems)


def _begin_blocks(draft: Draft, script: str) -> None:
    draft.blocks.script.replace(script)
    draft.shares_blocks = True
