"""For a form that edits meta keys: what each key takes, and the way between YAML and what is typed into a box."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from expcompile.errors import ConfigError
from expcompile.settings import experiment_file
from expcompile.settings.field_types import Choice, ListOf, Number, Switch
from expcompile.settings.meta_keys import Env, Launch, Local, Sweep
from expcompile.settings.sections import Section
from expcompile.yaml.nodes import Map, Node, Scalar, Seq, is_null
from expcompile.yaml.nodes import find as find
from expcompile.yaml.writer import inline, plain_or_quoted

LOCAL_KEYS = [f"launch.local.{name}" for name in Local.fields]
_SECTIONS: dict[str, type[Section]] = {"launch": Launch, "launch.local": Local, "launch.sweep": Sweep, "env": Env}
text_to_yaml = plain_or_quoted
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|(?<!\w)'[^']*'|.""")


class FormField(NamedTuple):
    doc: str
    widget: Literal["text", "words", "switch", "choice", "number"] = "text"
    default: object = None
    choices: Sequence[str] = ()
    minimum: float = 0
    maximum: float = 0


def form_field(name: str) -> FormField:
    section, _, key = name.rpartition(".")
    field = _SECTIONS[section].fields[key]
    kind = field.kind
    if isinstance(kind, Switch):
        return FormField(field.doc, "switch", field.default)
    if isinstance(kind, Choice):
        return FormField(field.doc, "choice", choices=kind.choices)
    if isinstance(kind, Number) and kind.whole:
        return FormField(field.doc, "number", minimum=kind.minimum, maximum=kind.maximum)
    return FormField(field.doc, "words" if isinstance(kind, ListOf) else "text")


@functools.lru_cache(maxsize=4)
def read_meta_keys(name: str, text: str) -> experiment_file.Document | None:
    """None if the YAML is broken."""
    try:
        return experiment_file.from_bytes(text.encode(), name)
    except ConfigError:
        return None


def entries(node: Node | None, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Node]]:
    if isinstance(node, Map):
        for key, item in node.entries.items():
            yield from entries(item, (*path, str(key)))
    elif node and path:
        yield path, node


def as_typed(node: Node | None) -> str:
    if node is None or is_null(node):
        return ""
    if isinstance(node, Seq):
        return " ".join(map(as_typed, node.items))
    return node.text if isinstance(node, Scalar) else inline(node)


def as_override(key: str, node: Node) -> str:
    return f"{key}={node.text or inline(node)}"


def words_to_yaml(text: str) -> str:
    return f"[{', '.join(map(plain_or_quoted, text.strip('[]').replace(',', ' ').split()))}]"


def values_as_typed(node: Node) -> str:
    if not isinstance(node, Seq):
        return as_typed(node)
    is_one_list = len(node.items) == 1 and isinstance(node.items[0], Seq)
    return inline(node) if is_one_list else inline(node)[1:-1]


def values_to_yaml(text: str) -> str:
    """`range(0, 5)` and `${seeds}` stand for a list. Anything else is its items, with or without its brackets."""
    if re.fullmatch(r"\w+\(.*\)|\$\{[^}]*\}", text):
        return plain_or_quoted(text)
    items, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in "[{") - (token in "]}")
        if depth == 0 and not token.strip(" ,;，"):
            items.append("")
        else:
            items[-1] += token
    items = [plain_or_quoted(item) if "${" in item and item[0] not in "\"'[{" else item for item in items if item]
    if len(items) == 1 and items[0][0] + items[0][-1] == "[]":
        inside = items[0][1:-1].strip()
        return items[0] if inside.startswith("[") else values_to_yaml(f"{inside},")
    return f"[{', '.join(items)}]"
