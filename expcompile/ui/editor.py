"""A text editor with line numbers and marks. Streamlit's own reports a change only when it loses the focus."""

from collections.abc import Sequence

import streamlit as st

from expcompile import Problem
from expcompile.ui.draft import Buffer
from expcompile.ui.safe_text import component, printable


def edit(buffer: Buffer, label: str, file: str, problems: Sequence[Problem], height: int) -> None:
    """Lines of `file` that have problems are marked."""
    key = f"editor-{label}"

    def take_typed_text() -> None:
        if typed := st.session_state[key].get("typed"):
            buffer.text = typed["text"]
            if typed["revision"] != buffer.revision:  # the form wrote meanwhile; what was typed wins
                buffer.replace(typed["text"])

    marks = [
        {"line": problem.at.line, "severity": problem.severity, "message": printable(problem.message)}
        for problem in problems
        if problem.at and problem.at.line and problem.at.file == file
    ]
    data = {"label": label, "text": buffer.text, "revision": buffer.revision, "marks": marks, "height": height}
    component("editor")(key=key, data=data, on_typed_change=take_typed_text)
