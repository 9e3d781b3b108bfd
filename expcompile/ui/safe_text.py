"""Putting users' text on the page. Most of Streamlit's elements read Markdown, so it reaches only these."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import streamlit as st

from expcompile import ExpcompileError, Problem

Tone = Literal["error", "warning", "success", "info"]
_MOST_LINES, _MOST_COLUMNS, _MOST_PROBLEMS = 800, 2000, 20
_HEAD, _TAIL = 250, 50
_TERMINAL_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_boxes = itertools.count()


@functools.cache
def asset(name: str) -> str:
    return (Path(__file__).parent / "assets" / name).read_text(encoding="utf-8")


@st.cache_resource(show_spinner=False)
def component(name: str, has_css: bool = True) -> Callable[..., Any]:
    """One of ours, from its files in assets/."""
    return st.components.v2.component(name, css=asset(f"{name}.css") if has_css else None, js=asset(f"{name}.js"))


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", _TERMINAL_ESCAPE.sub("", text))


def as_label(text: str) -> str:
    """For a widget's label, which is always Markdown. Nothing is read inside a code span."""
    return f"`{' '.join(printable(text).replace('`', ' ').split())}`"


def say(tone: Tone, text: str) -> None:
    """A coloured box. The style sheet finds its tone in the container's key."""
    st.container(key=f"{tone}-box-{next(_boxes)}").text(printable(text), width="stretch")


def show_problems(problems: Sequence[Problem]) -> None:
    for problem in problems[:_MOST_PROBLEMS]:
        say(problem.severity, str(problem))
    if problems[_MOST_PROBLEMS:]:
        st.caption(f"And {len(problems) - _MOST_PROBLEMS:,} more.")


def show_code(text: str, language: str | None, height: int, wrap: bool = False) -> None:
    """Highlighting is slow, so a long text loses its middle, most of which is a table of points."""
    lines = text.splitlines()
    if len(lines) > _MOST_LINES:
        lines[_HEAD:-_TAIL] = [f"# … {len(lines) - _HEAD - _TAIL:,} lines are not shown here …"]
    lines = [line[:_MOST_COLUMNS] + "…" * (len(line) > _MOST_COLUMNS) for line in lines]
    st.code(printable("\n".join(lines)), language, wrap_lines=wrap, height=height)


def attempt(action: Callable[..., object], *arguments: Any) -> None:
    """For a callback: if the action fails, the reason is shown at the top of the page."""
    try:
        action(*arguments)
    except (ExpcompileError, OSError) as error:
        leave_notice("error", str(error))


def leave_notice(tone: Tone, text: str) -> None:
    st.session_state["notice"] = tone, text


def show_notice() -> None:
    with st.container(key="notice"):  # always there, so that what follows keeps its place
        if notice := st.session_state.pop("notice", None):
            say(*notice)


def go_to(page: str) -> None:
    st.session_state["go_to"] = page
    st.rerun()
