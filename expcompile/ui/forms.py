"""Controls for meta keys. They hold nothing: each shows what the text says, and a change is an edit of the text."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import streamlit as st

from expcompile import UsageError
from expcompile.settings.field_types import Choice, ListOf, Number, Switch, Text
from expcompile.settings.meta_keys import Env, Launch, Local, Sweep
from expcompile.settings.sections import Field
from expcompile.sites.profiles import profile_files
from expcompile.ui.draft import BlockDraft, Draft
from expcompile.ui.safe_text import as_label, attempt, printable
from expcompile.ui.yaml_edits import one_line, quoted
from expcompile.yaml.nodes import Map, Node, Scalar, Seq, is_null

Source = Draft | BlockDraft
_GRID, _VARIABLES = ("launch", "sweep", "grid"), ("env", "vars")
_MOST_ROWS = 30
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|(?<!\w)'[^']*'|.""")


def experiment_form(draft: Draft) -> None:
    sites = Choice(*sorted({path.stem for path in profile_files(Path(draft.name).absolute().parent)}))
    left, right = st.columns(2, gap="xsmall")
    with left:
        control(draft, "launch.site", "Site", Field(sites, None, "The site profile."))
        control(draft, "launch.num_nodes", "Nodes", Launch.fields["num_nodes"])
        control(draft, "slurm.partition", "Partition", Field(Text(), None, "Slurm's partition."))
    with right:
        control(draft, "launch.launcher", "Launcher", Launch.fields["launcher"])
        control(draft, "launch.num_gpus", "GPUs a node", Launch.fields["num_gpus"])
        control(draft, "slurm.time", "Time limit", Field(Text(), None, "Such as 12:00:00, 90m or 2d."))
    st.markdown("**Sweep**")
    _rows(draft, _GRID, "Add a key to sweep", "lr=1e-3, 1e-4", _values_to_yaml, _values_to_text)
    st.markdown("**Environment**")
    left, right = st.columns(2, gap="xsmall")
    with left:
        control(draft, "env.conda_env", "Conda", Env.fields["conda_env"])
    with right:
        control(draft, "env.venv", "Venv", Env.fields["venv"])
    control(draft, "env.modules", "Modules", Env.fields["modules"])
    _rows(draft, _VARIABLES, "Add a variable", "NAME=value", quoted, _to_text)


def local_form(source: Source, has_points: bool) -> None:
    fields = {f"launch.local.{name}": field for name, field in Local.fields.items()}
    if has_points:
        fields["launch.num_gpus"] = Field(Launch.fields["num_gpus"].kind, 1, "GPUs that each point takes.")
        fields["launch.sweep.max_parallel"] = Sweep.fields["max_parallel"]
    boxes = [name for name, field in fields.items() if not isinstance(field.kind, Switch)]
    for pair in zip(boxes[::2], [*boxes[1::2], ""], strict=False):
        for column, name in zip(st.columns(2, gap="xsmall"), filter(None, pair), strict=False):
            with column:
                control(source, name, name.rpartition(".")[2], fields[name])
    for name in (name for name in fields if name not in boxes):
        control(source, name, name.rpartition(".")[2], fields[name])


def control(source: Source, name: str, label: str, field: Field) -> None:
    """Left empty, it shows the value in force, in grey. An odd value, such as `${n}`, gets a text box."""
    path, kind = name.split("."), field.kind
    written, in_force = _to_text(source.written(path)), printable(source.in_force(path))

    def bind(widget: str, value: object, to_yaml: Callable[[Any], str]) -> dict[str, Any]:
        return {"help": field.doc, **_bound(source, path, widget, value, to_yaml)}

    if isinstance(kind, Switch) and (state := str(written or in_force or field.default).lower()) in (
        "true",
        "false",
        "1",
        "0",
    ):
        st.toggle(label, **bind("switch", state in ("true", "1"), lambda on: str(on).lower()))
    elif isinstance(kind, Choice):
        options = list(dict.fromkeys([*kind.choices, written] if written else kind.choices))
        st.selectbox(label, options, None, placeholder=in_force or " ", **bind("choice", written or None, quoted))
    elif isinstance(kind, Number) and kind.whole and (not written or _fits(written, kind)):
        binding = bind("number", int(written) if written else None, str)
        st.number_input(label, kind.minimum, kind.maximum, None, placeholder=in_force, **binding)
    else:
        to_yaml = _words_to_yaml if isinstance(kind, ListOf) else quoted
        st.text_input(label, placeholder=in_force, **bind("text", written, to_yaml))


def _fits(text: str, kind: Number) -> bool:
    return bool(re.fullmatch("[0-9]{1,10}", text)) and kind.minimum <= int(text) <= kind.maximum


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
    to_text: Callable[[Node], str],
) -> None:
    """A box for each entry of a mapping, and one to add another. Emptying a box removes its entry."""
    for path, node in list(_entries(draft.written(section)))[:_MOST_ROWS]:
        st.text_input(as_label(".".join(path)), **_bound(draft, [*section, *path], "row", to_text(node), to_yaml))

    def add() -> None:
        name, _, value = (part.strip() for part in st.session_state[invitation].partition("="))
        if not (name and value):
            raise UsageError(f"write a name and a value, as in `{example}`")
        draft.change([*section, name], to_yaml(value))
        st.session_state[invitation] = ""

    def on_change() -> None:
        if st.session_state[invitation]:
            attempt(add)

    st.text_input(invitation, key=invitation, placeholder=example, on_change=on_change, disabled=not draft.is_readable)


def _entries(node: Node | None, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Node]]:
    if isinstance(node, Map):
        for key, item in node.entries.items():
            yield from _entries(item, (*path, str(key)))
    elif node and path:
        yield path, node


def _to_text(node: Node | None) -> str:
    if node is None or is_null(node):
        return ""
    if isinstance(node, Seq):
        return " ".join(map(_to_text, node.items))
    return node.text if isinstance(node, Scalar) else one_line(node)


def _words_to_yaml(text: str) -> str:
    return f"[{', '.join(map(quoted, text.strip('[]').replace(',', ' ').split()))}]"


def _values_to_text(node: Node) -> str:
    if not isinstance(node, Seq):
        return _to_text(node)
    is_one_list = len(node.items) == 1 and isinstance(node.items[0], Seq)
    return one_line(node) if is_one_list else one_line(node)[1:-1]


def _values_to_yaml(text: str) -> str:
    """`range(0, 5)` and `${seeds}` stand for a list. Anything else is its items, with or without its brackets."""
    if re.fullmatch(r"\w+\(.*\)|\$\{[^}]*\}", text):
        return quoted(text)
    items, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in "[{") - (token in "]}")
        if depth == 0 and not token.strip(" ,;，"):
            items.append("")
        else:
            items[-1] += token
    items = [quoted(item) if "${" in item and item[0] not in "\"'[{" else item for item in items if item]
    if len(items) == 1 and items[0][0] + items[0][-1] == "[]":
        inside = items[0][1:-1].strip()
        return items[0] if inside.startswith("[") else _values_to_yaml(f"{inside},")
    return f"[{', '.join(items)}]"
