"""A tree back to YAML in which every value means to OmegaConf what it meant in the source."""

import base64
import math
import re
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from expcompile.yaml.nodes import BOOLEAN_WORDS, KEYWORDS, Map, Node, Scalar, Seq, bracketed, children
from expcompile.yaml.reader import plain_value
from expcompile.yaml.words import Part, Word, word

_PLAIN_START = f"{string.ascii_letters}_/"
_PLAIN = f"{_PLAIN_START}{string.digits}.-"
_NEEDS_ESCAPE = '["\\\\\x00-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff\ud800-\udfff]'
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}
_LONGEST_SIMPLE_KEY = 1000
# What needs no quotes for expcompile's own reader: anywhere, and outside `[ ]` and `{ }`.
_PLAIN_IN_BRACKETS = r"(\+|-{0,2})[\w./][\w./:+@=-]*(?<!:)"
_PLAIN_IN_LINE = r"([\w./$(^+]|-+[\w.]|~/)((?!: | #).)*(?<![: ])"
_SHORT_LIST = 80

# Gives the text of a value that is written whole after its key or dash; None leaves a list or mapping to `_block`.
_Style = Callable[[Node, str], Sequence[Part] | None]


def to_yaml(tree: Map) -> str:
    """A `no` or an `on` stays as it was typed, since a flag passes it on so. No value spans lines."""

    def style(node: Node, indent: str) -> Word | None:
        is_word = isinstance(node, Scalar) and isinstance(node.value, bool) and node.text.lower() in BOOLEAN_WORDS
        return (node.text or "",) if is_word else _exact(node)

    return "".join(map(str, _block(tree, "", style)))


def to_template(tree: Map, variables: Mapping[str, Word], fills_text: bool = False) -> Word:
    """YAML in which the job fills in each string that is a key of `variables`; with `fills_text`, within one too."""

    def style(node: Node, indent: str) -> Word | None:
        if not (variables and isinstance(node, Scalar) and "${" in node.text):
            return _exact(node)
        if fills_text and node.text not in variables:
            pieces = re.split(r"(?<!\\)(\$\{[^${}]*\})", _quoted(node.text))
            return word(*(next((p for p in variables.get(one, ()) if p != '"'), one) for one in pieces))
        return variables.get(node.text) or _exact(node)

    parts = _block(tree, "", style)
    return word(*parts) if variables else ("".join(map(str, parts)),)


def to_editable(tree: Map) -> str:
    """An experiment file as a person would write it: few quotes, short lists on one line, and code as a block."""
    return "".join(map(str, _block(tree, "", _editable)))


def plain_or_quoted(text: str) -> str:
    """A setting's text as a YAML value, in quotes only if it needs them."""
    return text if re.fullmatch(_PLAIN_IN_BRACKETS, text) and text.lower() != "null" else _quoted(text)


def inline(node: Node) -> str:
    """A value on one line, spelt as it was typed."""
    return bracketed(node, _as_typed, lambda key: plain_or_quoted(str(key)), " ")


def _as_typed(node: Scalar) -> str:
    is_plain = not isinstance(node.value, str) or plain_value(node.text) == node.value
    return "null" if node.value is None else plain_or_quoted(node.text) if is_plain else _quoted(node.text)


def _exact(node: Node) -> Word | None:
    if isinstance(node, Scalar):
        return (scalar(node.value, node.text),)
    return None if (node.entries if isinstance(node, Map) else node.items) else (inline(node),)


def _editable(node: Node, indent: str) -> Word | None:
    if isinstance(node, Seq) and all(isinstance(item, Scalar) for item in node.items):
        texts = [item.text or "" for item in node.items]
        is_short = len(", ".join(texts)) < _SHORT_LIST and not re.search(r"\s", "".join(texts))
        return (inline(node),) if is_short or all(map(str.isdecimal, texts)) else None
    if not isinstance(node, Scalar) or not isinstance(text := node.value, str):
        return _exact(node)
    if "\n" in text and re.sub(r"[\t\n]", "", text).isprintable() and not re.search(r"\A\s|\n\n\Z|[ \t](\n|\Z)", text):
        lines = (f"\n{indent}{line}".rstrip(" ") for line in text.splitlines())
        return ("|" if text.endswith("\n") else "|-", *lines)
    is_plain = text.isprintable() and re.fullmatch(_PLAIN_IN_LINE, text) and plain_value(text) == text
    return (text,) if is_plain else _exact(node)


def _block(node: Node, indent: str, style: _Style) -> list[Part]:
    """The first line is not indented: it may follow a dash."""
    if whole := style(node, indent):
        return [*whole, "\n"]
    parts: list[Part] = []
    inner = f"{indent}  "
    for key, item in children(node):
        lead = indent if parts else ""
        if isinstance(node, Seq):
            parts += (f"{lead}- ", *_block(item, inner, style))
            continue
        name = scalar(key)
        parts.append(f"{lead}? {name}\n{indent}:" if len(name) > _LONGEST_SIMPLE_KEY else f"{lead}{name}:")
        whole = style(item, inner)
        parts += (" ", *whole, "\n") if whole else (f"\n{inner}", *_block(item, inner, style))
    return parts


def _quoted(text: str) -> str:
    if text.isascii() and text.isprintable():  # the pattern is slow to compile
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return '"' + re.sub(_NEEDS_ESCAPE, lambda m: _ESCAPES.get(m[0]) or f"\\u{ord(m[0]):04x}", text) + '"'


def scalar(value: Any, typed: str = "") -> str:
    """One value. A number keeps the spelling in `typed`, if that means the same in YAML."""
    if isinstance(value, str):
        # OmegaConf's own writer treats `y` and `n` as booleans.
        is_word = value not in "yYnN" and value[0] in _PLAIN_START and not value.strip(_PLAIN)
        is_plain = is_word and plain_value(value) == value
        return value if is_plain else _quoted(value)
    if value is None or isinstance(value, bool):
        return KEYWORDS[value]
    if isinstance(value, bytes):
        return f'!!binary "{base64.b64encode(value).decode()}"'
    if typed and typed == typed.strip() and repr(plain_value(typed)) == repr(value):
        return typed
    if isinstance(value, float) and not math.isfinite(value):
        return str(value).replace("inf", ".inf").replace("nan", ".nan")
    return repr(value)
