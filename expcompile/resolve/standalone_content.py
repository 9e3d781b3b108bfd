"""Making the content stand alone: meta values filled in, and `${NAME}` made resolvable."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from expcompile.errors import ConfigError, Location, bad_input
from expcompile.settings.interpolation import Found, Interpolator, NeedsValue, is_template
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, bracketed, dotted, from_python, mapped
from expcompile.yaml.reader import MAX_DEPTH, MAX_VALUES
from expcompile.yaml.references import (
    CALL,
    PLAIN,
    Reference,
    arguments,
    circle,
    escape,
    key_path,
    nested,
    split,
    written,
)
from expcompile.yaml.words import Var

Trail = tuple[KeyPath, ...]  # the meta values that are being filled in
_TAKES_A_KEY = ("oc.select", "oc.deprecated", "oc.dict.keys", "oc.dict.values")


class Filler:
    """`meta_keys` are the top-level keys that get stripped; `typed` holds their values as they were read."""

    def __init__(self, interpolator: Interpolator, meta_keys: Collection[str], typed: Mapping[str, Any]) -> None:
        self.interpolator = interpolator
        self.meta_keys = meta_keys
        self.typed = typed
        self.fills_all = False  # references to the content too
        self.keeps_variables = False  # as `${NAME}`
        self.variables: dict[str, Location] = {}
        self._texts: dict[KeyPath, Node] = {}
        self._copied = 0

    def tree(self, content: Map) -> Map:
        return mapped(content, lambda key, item: self.node(item, (key,)))

    def node(self, node: Node, path: KeyPath, trail: Trail = ()) -> Node:
        self._copied += bool(trail)
        if self._copied > MAX_VALUES or len(trail) > MAX_DEPTH:
            message = f"references to meta keys go over {MAX_DEPTH} levels or {MAX_VALUES:,} values"
            raise bad_input("too-large", message, node.at, "Refer to the value more directly.")
        if not isinstance(node, Scalar):
            return mapped(node, lambda key, item: self.node(item, (*path, key), trail))
        if trail:
            self.interpolator.count(len(node.text), node.at)
            if isinstance(typed := self.typed.get(dotted(path)), str | int | float):
                return from_python(escape(typed) if isinstance(typed, str) else typed, node.at)
        if not is_template(node) or not self._may_change(node.text, trail):
            return node
        try:
            first, *others = pieces = split(node)
        except ConfigError:
            return node  # a program that does not use OmegaConf may be able to read it
        if isinstance(first, Reference) and not others:
            if first.body.startswith("point:") and first.body in self.interpolator.provided:
                return node
            filled = self._reference(first, node, path, trail)
            if isinstance(filled, Found):
                return self.node(*filled, (*trail, filled.path))
            pieces = [
                Reference(f"oc.decode:{written([filled])}") if first.body.strip().startswith("worker:") else filled
            ]
        else:
            pieces = [part for piece in pieces for part in self._joined(piece, node, path, trail)]
        return from_python(written(pieces), node.at)

    def _may_change(self, text: str, trail: Trail) -> bool:
        """Text that is none of ours goes to the program as it is, also if only the program can read it."""
        is_named = self.fills_all or any(key in text for key in self.meta_keys)
        return bool(trail or is_named or re.search(r"\$\{\s*(\$\{|[A-Z_]|worker:|point:)", text))

    def _joined(self, piece: str | Reference, node: Scalar, path: KeyPath, trail: Trail) -> list[str | Reference]:
        """The pieces for one within a longer text."""
        filled = self._reference(piece, node, path, trail) if isinstance(piece, Reference) else piece
        if not isinstance(filled, Found):
            return [filled]
        if not isinstance(filled.node, Scalar):
            message = f"`{dotted(filled.path)}` is a list or mapping, but is used as text"
            raise bad_input("wrong-type", message, node.at, "Refer to one value inside it.")
        if isinstance(self.typed.get(dotted(filled.path)), str | int | float) and filled.path[-1] != "description":
            return [self.interpolator.text(Scalar(text := f"_{written([piece])}", text, node.at), path)[1:]]
        if filled.path not in self._texts:
            self._texts[filled.path] = self.node(*filled, (*trail, filled.path))
        value = self._texts[filled.path]
        assert isinstance(value, Scalar)
        if self.fills_all and value.text.startswith("${point:"):
            self.interpolator.joined.add(value.text)
        else:
            _refuse_swept(value)
        self.interpolator.count(len(value.text), node.at)
        return split(value) if isinstance(value.value, str) or filled.path[0] in self.meta_keys else [str(value.value)]

    def _reference(
        self, reference: Reference, node: Scalar, path: KeyPath, trail: Trail, depth: int = 0
    ) -> Found | Reference:
        """The meta value that a reference names, or the reference as the program should get it."""
        body = reference.body.strip()
        if self.interpolator.is_variable(body):
            self.variables.setdefault(body, node.at)
            return Reference(body if self.keeps_variables else f"oc.env:{body}")
        if provided := self.interpolator.provided.get(body):
            variable = next(part for part in provided if isinstance(part, Var))
            if body.startswith("point:"):
                raise NeedsValue(variable.name)
            return Reference(f"oc.env:{variable.name}")
        if found := self._meta(body, node, path):
            if found.path in trail:
                raise circle(trail[trail.index(found.path) :], node.at)
            return found
        if depth > MAX_DEPTH:
            raise bad_input("too-large", f"interpolation goes over {MAX_DEPTH} levels", node.at, "Flatten it.")
        text, done = [], 0
        for start, end, is_quoted in nested(reference.body, node.at):
            inner = Reference(reference.body[start + 2 : end - 1])
            filled = self._reference(inner, node, path, trail, depth + 1)
            text.append(reference.body[done:start])
            done = end
            if isinstance(filled, Reference):
                text.append(written([filled]))
                continue
            before = reference.body[:start].partition(":")[2].rstrip()[-1:]
            is_alone = not is_quoted and before in "[," and reference.body[end:].lstrip()[:1] in "],"
            if is_alone and CALL.match(body):
                text.append(bracketed(self.node(*filled, (*trail, filled.path)), _as_argument))
            else:
                text.append(_within_argument(self._joined(inner, node, path, trail), reference.body[:start]))
        return Reference("".join([*text, reference.body[done:]]))

    def _fills(self, keys: KeyPath) -> bool:
        return self.fills_all or keys[0] in self.meta_keys

    def _meta(self, body: str, node: Scalar, path: KeyPath) -> Found | None:
        key, call = body, CALL.match(body)
        if call:
            is_ours = self.fills_all or re.search("|".join([*self.meta_keys, r"^\S+:\s*\."]), body)
            if call[1] not in _TAKES_A_KEY or not is_ours:
                return None
            key = str(next(iter(arguments(body[call.end() :], node.at)), ""))
        keys = key_path(key, path)
        if keys and self._fills(keys) and "${" in key:
            keys = key_path(self.interpolator.text(Scalar(key, key, node.at), (*path[:-1], "(key)")), path)
        if not keys or not self._fills(keys) or (found := self.interpolator.lookup(keys)) is None:
            return None
        if call and call[1].startswith("oc.dict"):
            return self.interpolator.follow(Scalar(text := f"${{{body}}}", text, node.at), path)
        return found


def _refuse_swept(value: Scalar) -> None:
    if swept := re.fullmatch(r"\$\{point:(\w+)\}", value.text):
        raise NeedsValue(f"point_{swept[1]}")


def _as_argument(value: Scalar) -> str:
    """A value as a resolver's argument, with its type."""
    if not isinstance(value.value, str):
        return from_python(value.value, value.at).text or ""
    _refuse_swept(value)
    return value.text if re.fullmatch(PLAIN, value.text) else written(split(value), quoted=True)


def _within_argument(pieces: list[str | Reference], before: str) -> str:
    """Text within an argument or a key. An interpolation that falls back on it keeps it text, in quotes or out."""
    text = written(pieces)
    if re.fullmatch(PLAIN, text) or (
        re.fullmatch(r"[\w.-]+", text) and (":" not in before or re.search("['\"]", before))
    ):
        return text
    return f"${{oc.select:_none_,{written(pieces, quoted=True)}}}"
