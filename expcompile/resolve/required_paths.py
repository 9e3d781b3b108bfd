"""What an experiment needs before it can start: paths that exist, and placeholders filled."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from expcompile.errors import ConfigError, Location, Problem, warning
from expcompile.settings.interpolation import Interpolator
from expcompile.settings.meta_keys import PathCheck
from expcompile.settings.secrets import is_surely_secret
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, Seq, dotted, strings, walk
from expcompile.yaml.words import Var, Word, absolute, shown, with_home

PLACEHOLDERS = ("??", "???")


class NeededPath(NamedTuple):
    path: Word
    when: str
    at: Location | None


def _declared(content: Map) -> Iterator[tuple[KeyPath, Node]]:
    nodes = [(at, node) for at, node in walk(content) if at and at[-1] in ("src", "checkpoint_location")]
    yield from ((at, n) for at, n in nodes if at[0] == "data" and at[-3::2] == ("splits", "src") and len(at) > 3)
    yield from ((at, n) for at, n in nodes if at[-1] == "checkpoint_location" and isinstance(n, Scalar))


def _words(interpolator: Interpolator, node: Node, path: KeyPath, depth: int = 0) -> Iterator[tuple[Word, Location]]:
    found, found_at = interpolator.follow(node, path)
    if isinstance(found, Seq) and depth < 2:  # deeper lists may hold themselves
        for index, item in enumerate(found.items):
            yield from _words(interpolator, item, (*found_at, index), depth + 1)
    elif isinstance(found, Scalar) and isinstance(found.value, str):
        yield interpolator.word(found, found_at), node.at


def needed_paths(
    content: Map,
    interpolator: Interpolator,
    listed: Iterable[tuple[PathCheck, Location | None]],
    workdir: Word,
    warnings: list[Problem],
) -> list[NeededPath]:
    """The content's paths, then `launch.preflight`, whose `when` wins."""
    found: list[NeededPath] = []
    for path, node in _declared(content):
        try:
            found += [NeededPath(with_home(value), "always", at) for value, at in _words(interpolator, node, path)]
        except ConfigError as error:
            warnings += [problem._replace(severity="warning") for problem in error.problems]
    found += [NeededPath(check.path, check.when, at) for check, at in listed]
    paths: dict[Word, NeededPath] = {}
    for needed in found:
        first, *others = shown(needed.path).split("/")
        is_url = first.endswith(":") and others[:1] == [""]
        if not needed.path or is_url or any(name in PLACEHOLDERS for name in (first, *others)):
            continue
        if any(isinstance(part, Var) and is_surely_secret(part.name) for part in needed.path):
            continue  # a failed check would print it
        if any(isinstance(part, str) and "${" in part and re.search(r"\$\{[\w.-]+:", part) for part in needed.path):
            message = f"`{shown(needed.path)}` is not checked, since only the program can resolve it"
            warnings.append(warning("unchecked-path", message, needed.at, "Name the path in `launch.preflight`."))
            continue
        path_word = absolute(needed.path, workdir)
        paths[path_word] = needed._replace(path=path_word, at=paths.get(path_word, needed).at)
    return [needed for needed in paths.values() if needed.when != "never"]


def placeholders(*trees: Map) -> list[Problem]:
    return [
        warning("placeholder", f"`{dotted(path)}` is not filled in", node.at, f"Set it, or pass {dotted(path)}=VALUE.")
        for tree in trees
        for path, node in strings(tree)
        if node.value in PLACEHOLDERS
    ]
