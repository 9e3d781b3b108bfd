"""Overrides of the content, read by Hydra's own parser and applied as Hydra applies them."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from expcompile.errors import ConfigError, Location, bad_input, did_you_mean
from expcompile.settings.experiment_file import Assignment, override_location
from expcompile.settings.interpolation import Found, Interpolator, is_template
from expcompile.settings.meta_keys import META_KEYS, WRAPPER, Launch
from expcompile.settings.partial_resolution import resolved
from expcompile.yaml.nodes import (
    KeyPath,
    Map,
    Node,
    Scalar,
    Seq,
    bracketed,
    child,
    dotted,
    find,
    from_python,
    is_null,
    to_python,
    undotted,
    walk,
    with_value,
)

_PLAIN = r"(?!(?i:true|false|null|inf|nan)\Z)[A-Za-z_][\w./-]*"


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
    if not isinstance(node, Scalar):
        return bracketed(node, hydra_value)
    if not isinstance(node.value, str):
        return from_python(node.value, node.at).text or ""
    return node.value if re.fullmatch(_PLAIN, node.value, re.ASCII) else hydra_quoted(node.value)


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
    # Within double quotes, an interactive shell expands `!` however it is escaped.
    pasted = f'"{quoted}"'.replace("!", "\"'!'\"")
    return f"To pass the value as text, quote it for Hydra and for the shell: {pasted}"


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
    """As Hydra's `_apply_overrides_to_config`, which cannot be called here: its configs have no lines."""
    if "@" in change.key or ("/" in change.key and change.prefix == "+" and isinstance(change.value, Scalar)):
        message = f"`{change.key}` names a config group, which only a Hydra app has"
        raise bad_input("bad-override", message, change.at, "Write a key's path with dots.")
    if change.prefix == "~":
        return _deleted(content, change)
    assert change.value is not None
    if change.prefix == "+" and isinstance(change.value, Scalar) and _selected(content, change.path):
        fix = f"Write `{change.key}=...` to change it, or `++{change.key}=...` to set it either way."
        raise bad_input("bad-override", f"`{change.key}` is already in the config", change.at, fix)
    if not change.prefix and (missing := first_missing(content, change)):
        raise unknown_key(change, missing, content)
    for depth, key in enumerate(change.path):
        if isinstance(holder := find(content, change.path[:depth]), Seq) and child(holder, key) is None:
            message = f"the list `{dotted(change.path[:depth])}` has no item `{key}`"
            raise bad_input("bad-override", message, change.at, "Items count from 0. To add one, give the whole list.")
    old = find(content, change.path)
    is_merged = not isinstance(old, Scalar) and not isinstance(change.value, Scalar)
    new = _merged(content, change, change.path, old, change.value) if is_merged else change.value
    return with_value(content, change.path, new)


def _selected(content: Map, path: KeyPath) -> Found | None:
    """The value at a key, with references followed. To Hydra, null and `???` are no value."""
    interpolator = Interpolator(content, has_meta=False)
    try:
        found = interpolator.lookup(path)
        found = found and interpolator.follow(*found)
    except ConfigError:  # it may refer to a meta key
        found = Found(node, path) if (node := find(content, path)) else None
    return None if not found or is_null(found.node) or found.node.text == "???" else found


def _deleted(content: Map, change: Change) -> Map:
    if (old := _selected(content, change.path)) is None:
        if find(content, change.path) is None:
            raise unknown_key(change, change.path, content)
        message = f"`{change.key}` has no value, and Hydra deletes only a key that has one"
        raise bad_input("bad-override", message, change.at, f"Write `{change.key}=0 ~{change.key}`.")
    if change.value and not is_null(change.value):
        value = find(resolved(content), change.path) or old.node
        if to_python(change.value) != to_python(value):
            message = f"`{change.key}` is {to_python(value)!r}, so this does not delete it"
            raise bad_input("bad-override", message, change.at, f"Write `~{change.key}`.")
    holder = _selected(content, change.path[:-1])
    return with_value(content, (*holder.path, change.path[-1]) if holder else change.path, None)


def _merged(content: Map, change: Change, path: KeyPath, old: Node | None, new: Node) -> Node:
    """As OmegaConf merges: `???` changes nothing, and a reference to a mapping becomes a copy of it."""
    if old and is_template(old) and (found := _selected(content, path)) and not isinstance(found.node, Scalar):
        old = found.node
    if isinstance(new, Scalar) or old is None or isinstance(old, Scalar):
        return old if old and new.text == "???" else new
    if isinstance(old, Seq) and isinstance(new, Seq):
        return new
    if isinstance(old, Seq) or isinstance(new, Seq):
        kinds = ("list", "mapping") if isinstance(old, Seq) else ("mapping", "list")
        message = f"`{dotted(path)}` is a {kinds[0]}, and a {kinds[1]} cannot be merged into it"
        raise bad_input("bad-override", message, change.at, f"To replace it, put `{dotted(path)}=null` before this.")
    entries = {k: _merged(content, change, (*path, k), old.entries.get(k), item) for k, item in new.entries.items()}
    return Map({**old.entries, **entries}, new.at, {**old.key_at, **new.key_at})


def first_missing(content: Map, change: Change) -> KeyPath:
    """The first key that `change` sets and `content` lacks."""

    def search(new: Node | None, path: KeyPath) -> KeyPath:
        old = find(content, path)
        if len(path) > len(change.path) and (found := _selected(content, path)):
            old = found.node
        if isinstance(new, Map) and isinstance(old, Map):
            return next(filter(None, (search(item, (*path, key)) for key, item in new.entries.items())), ())
        return path if old is None else ()

    return search(change.value, change.path)


def unknown_key(change: Change, path: KeyPath, content: Map, groups: Iterable[str] = ()) -> ConfigError:
    key = dotted(path)
    known = [*(dotted(at) for at, _ in walk(content)), *groups, *(f"launch.{name}" for name in Launch.fields)]
    nested = [name for name in known if name.endswith(f".{key}")][:3]
    if path[0] in META_KEYS and path[0] not in content.entries:  # which is content only beside the wrapper
        nested = [f"{WRAPPER}.{key}"]
    near = f"Did you mean `{'` or `'.join(nested)}`?" if nested else did_you_mean(key, (n for n in known if n != key))
    near = near or did_you_mean(str(path[0]), META_KEYS)
    add = "" if change.prefix == "~" else f"To add the key, write `+{change.key}`."
    return bad_input("unknown-override", f"the config has no key `{key}`", change.at, f"{near} {add}".strip())
