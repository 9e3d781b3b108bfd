"""Compose: the form, the editor, and what the text compiles to."""

import streamlit as st

from expcompile import ExpcompileError
from expcompile.ui import previews
from expcompile.ui.draft import Draft, WouldOverwrite
from expcompile.ui.editor import edit
from expcompile.ui.forms import experiment_form
from expcompile.ui.open_dialog import choose_start, open_dialog
from expcompile.ui.safe_text import printable, say, show_problems
from expcompile.ui.submit_dialog import launch_buttons


def draw(draft: Draft) -> None:
    if not draft.name:
        with st.columns([1, 3, 1])[1]:
            st.subheader("Start from", anchor=False)
            choose_start(draft)
        return
    compiled = draft.compiled()
    with st.sidebar:
        experiment_form(draft)
    with st.container(horizontal=True, vertical_alignment="center"):
        if st.button("Open…"):
            open_dialog(draft)
        if st.button("Save…"):
            st.session_state.pop("clash", None)
            _save_dialog(draft)
        st.text(printable(draft.name) + ("" if draft.is_saved else "  (not saved)"), width="stretch")
        launch_buttons(draft)
    if draft.import_problems:
        with st.expander(f"Notes on the imported script ({len(draft.import_problems)})"):
            show_problems(draft.import_problems)
    left, right = st.columns([4, 5])
    with left:
        edit(draft.yaml, "Experiment file", draft.name, compiled.problems, previews.HEIGHT + 100)
    with right:
        previews.draw(compiled)


@st.dialog("Save")
def _save_dialog(draft: Draft) -> None:
    name = st.text_input("File, under the project", draft.name).strip()
    overwrite = st.session_state.get("clash") == name
    if overwrite:  # above the button, which it moves away from under a double click
        say("warning", f"{st.session_state['clash_reason']}. Overwrite it, or choose another name.")
    if st.button("Overwrite" if overwrite else "Save", type="primary"):
        try:
            draft.save(name, overwrite)
        except WouldOverwrite as error:
            st.session_state["clash"], st.session_state["clash_reason"] = name, str(error)
            st.rerun(scope="fragment")
        except (ExpcompileError, OSError) as error:
            say("error", str(error))
        else:
            st.rerun()
