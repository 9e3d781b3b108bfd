"""Overrides of the content, read by Hydra's own parser and applied as Hydra applies them."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from expcompile.config.document import Assignment, override_location
from expcompile.config.nodes import (
    KeyPath,
    Map,
    Node,
    Scalar,
    Seq,
    dotted,
    find,
    from_python,
    is_null,
    merged,
    to_python,
    undotted,
    walk,
    with_value,
)
from expcompile.config.settings import META_KEYS, WRAPPER, Launch
from expcompile.errors import ConfigError, Location, bad_input, did_you_mean


class Change(NamedTuple):
    prefix: str  # "", "+", "++" or "~"
    key: str
    value: Node | None
    text: str  # as Hydra takes it
    at: Location

    @property
    def path(self) -> KeyPath:
        return undotted(self.key)


def hydra_quoted(text: str) -> str:
    """Text as one quoted value of Hydra's grammar, where only backslashes before a quote are doubled."""
    return "'" + re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), text) + "'"


def hydra_value(node: Node) -> str:
    if isinstance(node, Map):
        return "{" + ",".join(f"{key}:{hydra_value(item)}" for key, item in node.entries.items()) + "}"
    if isinstance(node, Seq):
        return "[" + ",".join(map(hydra_value, node.items)) + "]"
    if not isinstance(node.value, str):
        return from_python(node.value, node.at).text or ""
    plain = re.fullmatch(r"[A-Za-z_][\w./-]*", node.value, re.ASCII)
    return node.value if plain and node.value.lower() not in _KEYWORDS else hydra_quoted(node.value)


_KEYWORDS = ("true", "false", "null", "inf", "nan")


@cache
def parse_override(text: str) -> Any:
    """Hydra's `Override` object."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        return OverridesParser.create().parse_overrides([text])[0]
    except (HydraException, RecursionError) as error:
        message = f"Hydra cannot parse this override: {str(error).splitlines()[0]}"
        raise bad_input("bad-override", message, override_location(text), _quote_it(text)) from None


def _quote_it(text: str) -> str:
    key, equals, value = text.partition("=")
    if not equals:
        return "An override is KEY=VALUE, +KEY=VALUE, ++KEY=VALUE or ~KEY."
    quoted = re.sub(r'(["$`\\])', r"\\\1", f"{key}={hydra_quoted(value)}")
    return f'To pass the value as text, quote it for Hydra and for the shell: "{quoted}"'


def read_change(override: str | Assignment) -> Change:
    if isinstance(override, Assignment):
        key = override.key.lstrip("+")
        text = f"{override.key}={hydra_value(override.value)}"
        return Change(override.key.removesuffix(key), key, override.value, text, override.value.at)
    parsed, at = parse_override(override), override_location(override)
    if parsed.is_sweep_override():
        raise bad_input(
            "bad-override", "this override has several values", at, f"Add -m to sweep. {_quote_it(override)}"
        )
    head, equals, typed = override.partition("=")
    value = from_python(parsed.value(), at) if equals else None
    if isinstance(value, Scalar) and type(value.value) in (int, float) and "(" not in typed:
        value = value._replace(text=typed.strip())
    key = head.lstrip("+~")
    return Change(head.removesuffix(key), key, value, override, at)


def apply_change(content: Map, change: Change) -> Map:
    old = find(content, change.path)
    if change.prefix == "~":
        if old is None:
            raise unknown_key(change, change.path, content)
        if not is_null(change.value) and change.value and to_python(change.value) != to_python(old):
            message = f"`{change.key}` is {to_python(old)!r}, so this does not delete it"
            raise bad_input("bad-override", message, change.at, f"Write `~{change.key}`.")
        return with_value(content, change.path, None)
    assert change.value is not None
    if change.prefix == "+" and not is_null(old) and isinstance(change.value, Scalar):
        fix = f"Write `{change.key}=...` to change it, or `++{change.key}=...` to set it either way."
        raise bad_input("bad-override", f"`{change.key}` is already in the config", change.at, fix)
    if not change.prefix and (missing := first_missing(content, change)):
        raise unknown_key(change, missing, content)
    if isinstance(old, Map) and isinstance(change.value, Map):
        return with_value(content, change.path, merged(old, change.value))
    return with_value(content, change.path, change.value)


def first_missing(content: Map, change: Change) -> KeyPath:
    """The first key that `change` sets and `content` lacks."""

    def search(new: Node | None, path: KeyPath) -> KeyPath:
        old = find(content, path)
        if isinstance(new, Map) and isinstance(old, Map):
            return next(filter(None, (search(item, (*path, key)) for key, item in new.entries.items())), ())
        return path if old is None else ()

    return search(change.value, change.path)


def apply_where_present(content: Map, changes: Iterable[Change]) -> Map:
    """Applies only what changes a key that `content` itself has."""
    for change in changes:
        if change.prefix in ("", "++") and not first_missing(content, change):
            content = apply_change(content, change)
    return content


def unknown_key(change: Change, path: KeyPath, content: Map, groups: Iterable[str] = ()) -> ConfigError:
    key = dotted(path)
    known = [*(dotted(at) for at, _ in walk(content)), *groups, *(f"launch.{name}" for name in Launch.fields)]
    nested = [name for name in known if name.endswith(f".{key}")][:3]
    if path[0] in META_KEYS and path[0] not in content.entries:  # which is content only beside the wrapper
        nested = [f"{WRAPPER}.{key}"]
    near = f"Did you mean `{'` or `'.join(nested)}`?" if nested else did_you_mean(key, (n for n in known if n != key))
    if not near and (meta := did_you_mean(str(path[0]), META_KEYS)):
        near = meta
    add = "" if change.prefix == "~" else f"To add the key, write `+{change.key}`."
    return bad_input("unknown-override", f"the config has no key `{key}`", change.at, f"{near} {add}".strip())
