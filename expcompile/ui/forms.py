"""Controls for meta keys. They hold nothing: each shows what the text says, and a change is an edit of the text."""

import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import streamlit as st

from expcompile import UsageError
from expcompile.advice.form import (
    LOCAL_KEYS,
    FormField,
    as_typed,
    entries,
    form_field,
    text_to_yaml,
    values_as_typed,
    values_to_yaml,
    words_to_yaml,
)
from expcompile.api.sites import site_names
from expcompile.ui.draft import BlockDraft, Draft
from expcompile.ui.safe_text import as_label, attempt, printable

Source = Draft | BlockDraft
_GRID, _VARIABLES = ("launch", "sweep", "grid"), ("env", "vars")
_MOST_ROWS = 30


def experiment_form(draft: Draft) -> None:
    sites = site_names(Path(draft.name).absolute().parent)
    left, right = st.columns(2, gap="xsmall")
    with left:
        control(draft, "launch.site", "Site", FormField("The site profile.", "choice", choices=sites))
        control(draft, "launch.num_nodes", "Nodes")
        control(draft, "slurm.partition", "Partition", FormField("Slurm's partition."))
    with right:
        control(draft, "launch.launcher", "Launcher")
        control(draft, "launch.num_gpus", "GPUs a node")
        control(draft, "slurm.time", "Time limit", FormField("Such as 12:00:00, 90m or 2d."))
    st.markdown("**Sweep**")
    _rows(draft, _GRID, "Add a key to sweep", "lr=1e-3, 1e-4", values_to_yaml, values_as_typed)
    st.markdown("**Environment**")
    left, right = st.columns(2, gap="xsmall")
    with left:
        control(draft, "env.conda_env", "Conda")
    with right:
        control(draft, "env.venv", "Venv")
    control(draft, "env.modules", "Modules")
    _rows(draft, _VARIABLES, "Add a variable", "NAME=value", text_to_yaml, as_typed)


def local_form(source: Source, has_points: bool) -> None:
    fields = {name: form_field(name) for name in LOCAL_KEYS}
    if has_points:
        fields["launch.num_gpus"] = form_field("launch.num_gpus")._replace(doc="GPUs that each point takes.")
        fields["launch.sweep.max_parallel"] = form_field("launch.sweep.max_parallel")
    boxes = [name for name, field in fields.items() if field.widget != "switch"]
    for pair in zip(boxes[::2], [*boxes[1::2], ""], strict=False):
        for column, name in zip(st.columns(2, gap="xsmall"), filter(None, pair), strict=False):
            with column:
                control(source, name, name.rpartition(".")[2], fields[name])
    for name in (name for name in fields if name not in boxes):
        control(source, name, name.rpartition(".")[2], fields[name])


def control(source: Source, name: str, label: str, field: FormField | None = None) -> None:
    """Left empty, it shows the value in force, in grey. An odd value, such as `${n}`, gets a text box."""
    path, field = name.split("."), field or form_field(name)
    written, in_force = as_typed(source.written(path)), printable(source.in_force(path))

    def bind(widget: str, value: object, to_yaml: Callable[[Any], str]) -> dict[str, Any]:
        return {"help": field.doc, **_bound(source, path, widget, value, to_yaml)}

    state = str(written or in_force or field.default).lower()
    fits = re.fullmatch("[0-9]{1,10}", written) and field.minimum <= int(written) <= field.maximum
    if field.widget == "switch" and state in ("true", "false", "1", "0"):
        st.toggle(label, **bind("switch", state in ("true", "1"), lambda on: str(on).lower()))
    elif field.widget == "choice":
        options = list(dict.fromkeys([*field.choices, written] if written else field.choices))
        st.selectbox(label, options, None, placeholder=in_force or " ", **bind("choice", written or None, text_to_yaml))
    elif field.widget == "number" and (not written or fits):
        binding = bind("number", int(written) if written else None, str)
        st.number_input(label, field.minimum, field.maximum, None, placeholder=in_force, **binding)
    else:
        to_yaml = words_to_yaml if field.widget == "words" else text_to_yaml
        st.text_input(label, placeholder=in_force, **bind("text", written, to_yaml))


def _bound(source: Source, path: Sequence[str], widget: str, value: object, to_yaml: Callable[[Any], str]) -> Any:
    """The arguments that tie a widget to a key of the text."""
    name = f"{type(source).__name__}-{widget}-{path!r}"
    key = st.session_state.get(name, name + "0")
    # A new value gets a new widget. The browser could send the old widget's value back, which would undo an edit.
    if st.session_state.get(key, ...) != value:
        key = st.session_state[name] = f"{name}{time.monotonic_ns()}"
        st.session_state[key] = value

    def write_back() -> None:
        if st.session_state[name] != key:  # it has been replaced, and the browser has not heard yet
            return
        given = st.session_state[key]
        given = given.strip() or None if isinstance(given, str) else given
        attempt(source.change, path, None if given is None else to_yaml(given))

    return {"key": key, "on_change": write_back, "disabled": not source.is_readable}


def _rows(
    draft: Draft,
    section: Sequence[str],
    invitation: str,
    example: str,
    to_yaml: Callable[[str], str],
    to_text: Callable[[Any], str],
) -> None:
    """A box for each entry of a mapping, and one to add another. Emptying a box removes its entry."""
    for path, node in list(entries(draft.written(section)))[:_MOST_ROWS]:
        st.text_input(as_label(".".join(path)), **_bound(draft, [*section, *path], "row", to_text(node), to_yaml))

    def add() -> None:
        if not st.session_state[invitation]:
            return
        name, _, value = (part.strip() for part in st.session_state[invitation].partition("="))
        if not (name and value):
            raise UsageError(f"write a name and a value, as in `{example}`")
        draft.change([*section, name], to_yaml(value))
        st.session_state[invitation] = ""

    binding: Any = {"key": invitation, "on_change": attempt, "args": (add,), "disabled": not draft.is_readable}
    st.text_input(invitation, placeholder=example, **binding)
