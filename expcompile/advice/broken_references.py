"""Interpolations in the content that will fail when the program reads them.

Compiling follows only those that it needs. This looks at them all, and calls no resolver.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from expcompile.errors import ConfigError, Problem, did_you_mean
from expcompile.resolve.required_paths import PLACEHOLDERS
from expcompile.settings.interpolation import MAX_DEPTH, Interpolator, refuse_shell_default
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, child, dotted, walk
from expcompile.yaml.references import Reference, key_path, split

MAX_SEARCHES = 20  # for a circle, and for a near match; each goes through the whole config
_CALL = re.compile(r"\s*[\w.-]+\s*:(.*)", re.DOTALL)


class _Undecided(Exception):
    """The key lies behind a resolver or a placeholder."""


def reference_problems(root: Map, content: Map, complete: bool) -> Iterator[Problem]:
    """`root` holds all that `content` can name, unless the program adds more and so it is not `complete`."""
    interpolator = Interpolator(root)
    needs: dict[KeyPath, list[KeyPath]] = {}
    dangling: list[tuple[str, KeyPath, Scalar]] = []
    for path, node in walk(content.without("hydra", "defaults")):
        if path:
            needs.setdefault(path[:-1], []).append(path)
        if not isinstance(node, Scalar) or not isinstance(node.value, str) or "${" not in node.text:
            continue
        try:
            bodies = [body for body in _keys_named(node, node.text) if not interpolator.is_variable(body)]
        except ConfigError as error:
            yield from error.problems
            continue
        for body in bodies:
            try:
                target = _find(root, key_path(body, path))
            except _Undecided:
                continue
            if target:
                needs.setdefault(path, []).append(target)
            elif complete and not body.startswith("hydra."):
                dangling.append((body, path, node))
    known = [dotted(path) for path, _ in walk(root)] if dangling else []
    for number, (body, path, node) in enumerate(dangling):
        otherwise = "Add the key. For an environment variable write ${oc.env:NAME}, and for the text `\\${`."
        fix = did_you_mean(body, known if number < MAX_SEARCHES else (), otherwise)
        where = "" if node.at.line and "${" in node.at.source else f" in `{dotted(path)}`"
        yield Problem("dangling-interpolation", f"`${{{body}}}`{where} names no key", node.at, fix)
    yield from _circles(needs, dict(walk(content)))


def _keys_named(node: Scalar, text: str, depth: int = 0) -> Iterator[str]:
    """The keys that `text` names outright, in a resolver's arguments too."""
    for hole in (piece for piece in split(node._replace(text=text)) if isinstance(piece, Reference)):
        body = hole.body.strip()
        refuse_shell_default(body, node.at)
        if "${" in body:
            yield from _keys_named(node, body, depth + 1) if depth < MAX_DEPTH else ()
        elif not _CALL.match(body):
            yield body


def _find(root: Map, keys: KeyPath, depth: int = 0) -> KeyPath | None:
    """Where the key stands, looking through values that only refer to another mapping."""
    node: Node = root
    path: KeyPath = ()
    for index, key in enumerate(keys):
        if isinstance(node, Scalar) and (node.value in PLACEHOLDERS or "${" in node.text):
            alias = re.fullmatch(r"\$\{([\w.\[\]-]+)\}", node.text)
            if not alias or depth > MAX_DEPTH or not (target := _find(root, key_path(alias[1], path), depth + 1)):
                raise _Undecided
            return _find(root, (*target, *keys[index:]), depth + 1)
        if (found := child(node, key)) is None:
            return None
        is_own = isinstance(node, Map) and key in node.entries
        node, path = found, (*path, key if is_own else int(key))
    return path


def _circles(needs: dict[KeyPath, list[KeyPath]], nodes: dict[KeyPath, Node]) -> Iterator[Problem]:
    for _ in range(MAX_SEARCHES):
        try:
            TopologicalSorter(needs).prepare()
            return
        except CycleError as error:
            circle: list[KeyPath] = error.args[1][:0:-1]
        values = [path for path in circle if isinstance(nodes[path], Scalar)]
        first = min(values, key=lambda path: nodes[path].at.line or 10**9)
        start = circle.index(first)
        names = [dotted(path) for path in (*circle[start:], *circle[:start])]
        message = f"circular interpolation: {' -> '.join([*names[:8], *['...'][: len(names[8:])], names[0]])}"
        yield Problem("circular-interpolation", message, nodes[first].at, "Give one of them a value of its own.")
        for path in values:
            del needs[path]
