"""A tree back to YAML in which every value means to OmegaConf what it meant in the source.

No value spans lines, so the text is safe inside a here-document.
"""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from expcompile.yaml.nodes import BOOLEAN_WORDS, KEYWORDS, Map, Node, Scalar
from expcompile.yaml.reader import plain_value
from expcompile.yaml.words import Part, Word, word

_PLAIN = re.compile(r"[A-Za-z_/][A-Za-z0-9_./-]*")
_NEEDS_ESCAPE = re.compile('["\\\\\x00-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff\ud800-\udfff]')
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}
_LONGEST_SIMPLE_KEY = 1000


def to_yaml(tree: Map) -> str:
    """A `no` or an `on` stays as it was typed, since a flag passes it on so."""
    return "".join(map(str, _block(tree, "", None)))


def to_template(tree: Map, slots: Mapping[str, Word]) -> Word:
    """YAML in which each string that is a key of `slots` is left as a hole."""
    return word(*_block(tree, "", slots))


def _block(node: Node, indent: str, slots: Mapping[str, Word] | None) -> Iterator[Part]:
    """The first line is not indented: it may follow a dash."""
    if isinstance(node, Scalar):
        is_word = slots is None and isinstance(node.value, bool) and node.text.lower() in BOOLEAN_WORDS
        yield from (slots and slots.get(node.text)) or [node.text if is_word else scalar(node.value, node.text)]
        yield "\n"
    elif _is_empty(node):
        yield "{}\n" if isinstance(node, Map) else "[]\n"
    elif isinstance(node, Map):
        for index, (key, item) in enumerate(node.entries.items()):
            name = scalar(key)
            yield (indent if index else "") + (
                f"? {name}\n{indent}:" if len(name) > _LONGEST_SIMPLE_KEY else f"{name}:"
            )
            yield " " if isinstance(item, Scalar) or _is_empty(item) else f"\n{indent}  "
            yield from _block(item, indent + "  ", slots)
    else:
        for index, item in enumerate(node.items):
            yield f"{indent if index else ''}- "
            yield from _block(item, indent + "  ", slots)


def _is_empty(node: Node) -> bool:
    return not isinstance(node, Scalar) and not (node.entries if isinstance(node, Map) else node.items)


def scalar(value: Any, typed: str = "") -> str:
    """One value. A number keeps the spelling in `typed`, if that means the same in YAML."""
    if isinstance(value, str):
        # OmegaConf's own writer treats `y` and `n` as booleans.
        if _PLAIN.fullmatch(value) and plain_value(value) == value and value not in "yYnN":
            return value
        return '"' + _NEEDS_ESCAPE.sub(lambda m: _ESCAPES.get(m[0]) or f"\\u{ord(m[0]):04x}", value) + '"'
    if value is None or isinstance(value, bool):
        return KEYWORDS[value]
    if isinstance(value, bytes):
        return f'!!binary "{base64.b64encode(value).decode()}"'
    if typed and typed == typed.strip() and repr(plain_value(typed)) == repr(value):
        return typed
    if isinstance(value, float) and not math.isfinite(value):
        return str(value).replace("inf", ".inf").replace("nan", ".nan")
    return repr(value)
