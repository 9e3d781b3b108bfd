"""Changing one value in a YAML text. Every other byte stays, so comments, order and spelling survive."""

import contextlib
import re
from collections.abc import Sequence

from expcompile.errors import ConfigError, Location, UsageError
from expcompile.settings.meta_keys import META_KEYS
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, find, is_null, walk, with_value
from expcompile.yaml.reader import parse_mapping
from expcompile.yaml.spans import Span, spans
from expcompile.yaml.writer import plain_or_quoted

_FORM = Location("the form")


def value_node(value: str) -> Node:
    try:
        return parse_mapping(f"value: {value}", _FORM, []).entries["value"]
    except ConfigError as error:
        raise UsageError(f"`{value}` is not a YAML value: {error.problems[0].message}") from None


def with_setting(text: str, path: Sequence[str], value: str | None) -> str:
    """`text` with the one-line YAML `value` at `path`. None removes the key, and sections that it leaves empty."""
    before = parse_mapping(text, _FORM, [])
    if value is None and find(before, path) is None:
        return text
    node = None if value is None else value_node(value)
    ended = text if text.endswith("\n") else text + "\n"
    with contextlib.suppress(ConfigError):
        root = spans(ended)
        edited = _removed(ended, root, path) if value is None else _set(ended, root, path, value)
        if _values(parse_mapping(edited, _FORM, [])) == _values(with_value(before, path, node)):
            return edited
    raise UsageError(f"`{'.'.join(path)}` cannot be changed alone, as when an anchor shares it. Use the editor.")


def _values(tree: Map) -> dict[KeyPath, str]:
    return {path: node.text for path, node in walk(tree) if isinstance(node, Scalar) and not is_null(node)}


def _set(text: str, mapping: Span, path: Sequence[str], value: str) -> str:
    entries = mapping.entries or {}
    if path[0] not in entries:
        return _added(text, mapping, path, value)
    key, old = entries[path[0]]
    if path[1:] and old.entries is not None:
        return _set(text, old, path[1:], value)
    colon = text.index(":", key.end) + 1
    if path[1:] and mapping.is_block:  # a section that was left empty
        end = _line_end(text, old.end)
        return text[:colon] + text[old.end : end] + _lines(path[1:], value, _column(text, key) + 2) + text[end:]
    if "\n" in text[colon : old.end] and mapping.is_block:
        end = _line_end(text, old.end)
        comments = _comments(text[colon:end], _column(text, key))
        line = text.rfind("\n", 0, key.start) + 1
        return f"{text[:line]}{comments}{text[line:colon]} {value}\n{text[end:]}"
    gap = text[colon : old.start] if old.start > colon else " "
    return text[:colon] + gap + _nested(path[1:], value) + text[old.end :]


def _added(text: str, mapping: Span, path: Sequence[str], value: str) -> str:
    entries = list((mapping.entries or {}).items())
    if not mapping.is_block:
        end = entries[-1][1][1].end if entries else mapping.end - 1
        return (
            f"{text[:end]}{', ' if entries else ''}{plain_or_quoted(path[0])}: {_nested(path[1:], value)}{text[end:]}"
        )
    # A new meta section joins the other ones, above the content.
    peers = [entry for entry in entries if entry[0] in META_KEYS and path[0] in META_KEYS] or entries
    key, last = peers[-1][1]
    end = _line_end(text, last.end)
    return text[:end] + _lines(path, value, _column(text, key)) + text[end:]


def _removed(text: str, root: Span, path: Sequence[str]) -> str:
    holders = [root]
    for name in path:
        if name not in (entries := holders[-1].entries or {}):
            return text
        holders.append(entries[name][1])
    depth = len(path) - 1
    while depth and len(holders[depth].entries or {}) == 1:
        depth -= 1
    key, old = (holders[depth].entries or {})[path[depth]]
    if holders[depth].is_block:
        start, end = text.rfind("\n", 0, key.start) + 1, _line_end(text, old.end)
        return text[:start] + _comments(text[start:end], _column(text, key)) + text[end:]
    if comma := re.match(r"\s*, *", text[old.end :]):
        return text[: key.start] + text[old.end + comma.end() :]
    return re.sub(r", *\Z", "", text[: key.start]) + text[old.end :]


def _comments(lines: str, indent: int) -> str:
    """The comments of lines that are about to go, each on a line of its own."""
    pieces = re.findall(r"""(?m)"(?:\\.|[^"\\])*"|(?<!\w)'[^']*'|(?:^|[ \t])(#.*)""", lines)
    return "".join(f"{' ' * indent}{comment}\n" for comment in pieces if comment)


def _lines(path: Sequence[str], value: str, indent: int) -> str:
    keys = [f"{' ' * (indent + 2 * depth)}{plain_or_quoted(name)}:" for depth, name in enumerate(path)]
    return "\n".join(keys) + f" {value}\n"


def _nested(path: Sequence[str], value: str) -> str:
    return f"{{{plain_or_quoted(path[0])}: {_nested(path[1:], value)}}}" if path else value


def _column(text: str, span: Span) -> int:
    return span.start - text.rfind("\n", 0, span.start) - 1


def _line_end(text: str, end: int) -> int:
    """Just past the line in which a value ends. A `|` block already ends with its last line."""
    return text.index("\n", end - 1) + 1
