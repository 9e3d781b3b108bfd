"""Interpolations in the content that will fail when the program reads them.

Compiling follows only those that it needs. This looks at them all, and runs none of the program's resolvers.
"""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from expcompile.errors import ConfigError, Problem, did_you_mean
from expcompile.resolve.required_paths import PLACEHOLDERS
from expcompile.settings.interpolation import MAX_SEARCHES, Interpolator, is_template, refuse_shell_default
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, dotted, strings, walk
from expcompile.yaml.references import CALL, bodies, circle, key_path, split


def reference_problems(root: Map, content: Map, complete: bool) -> Iterator[Problem]:
    """`root` holds all that `content` can name, unless the program adds more and so it is not `complete`."""
    interpolator, content = Interpolator(root, defer_env=True), content.without("hydra", "defaults")
    nodes = {_as_text(path): node for path, node in walk(content)}
    needs: dict[KeyPath, list[KeyPath]] = {path: [] for path in nodes}
    for path in filter(None, nodes):
        needs[path[:-1]].append(path)
    dangling: list[tuple[str, KeyPath, Scalar]] = []
    for path, node in strings(content):
        try:
            split(node)  # which refuses a `${` that is never closed
            for body in (named := bodies(node.text)):
                refuse_shell_default(body, node.at)
        except ConfigError as error:
            yield from error.problems
            continue
        # The keys that it names outright, in a resolver's arguments too.
        for body in (one for one in named if not ("${" in one or CALL.match(one) or interpolator.is_variable(one))):
            try:
                target = interpolator.lookup(keys := key_path(body, path))
                is_dangling = not target and not _is_undecided(interpolator, keys)
            except ConfigError:  # the key lies behind a broken value, which is reported on its own
                continue
            if target:
                needs[_as_text(path)].append(_as_text(target.path))
            elif is_dangling and complete and not body.startswith("hydra."):
                dangling.append((body, path, node))
    known = [dotted(path) for path, _ in walk(root)] if dangling else []
    for number, (body, path, node) in enumerate(dangling):
        otherwise = "Add the key. For an environment variable write ${oc.env:NAME}, and for the text `\\${`."
        fix = did_you_mean(body, known if number < MAX_SEARCHES else (), otherwise)
        where = "" if node.at.line and "${" in node.at.source else f" in `{dotted(path)}`"
        yield Problem("dangling-interpolation", f"`${{{body}}}`{where} names no key", node.at, fix)
    yield from _circles(needs, nodes)


def _as_text(path: KeyPath) -> KeyPath:
    return tuple(map(str, path))


def _is_undecided(interpolator: Interpolator, keys: KeyPath) -> bool:
    """Whether a key that was not found lies behind a resolver or a placeholder."""
    holder = next(filter(None, (interpolator.lookup(keys[:end]) for end in reversed(range(len(keys))))))
    node = interpolator.follow(*holder).node
    return is_template(node) or node.text in PLACEHOLDERS


def _circles(needs: dict[KeyPath, list[KeyPath]], nodes: dict[KeyPath, Node]) -> Iterator[Problem]:
    for _ in range(MAX_SEARCHES):
        try:
            TopologicalSorter(needs).prepare()
            return
        except CycleError as error:
            paths: list[KeyPath] = error.args[1][:0:-1]
        values = [path for path in paths if isinstance(nodes[path], Scalar)]
        start = paths.index(min(values, key=lambda path: nodes[path].at.line or 10**9))
        yield from circle([*paths[start:], *paths[:start]], nodes[paths[start]].at).problems
        for path in values:
            del needs[path]
