"""A sweep's `exclude`, as a test whose cost does not grow with the number of entries."""

import itertools
import math
from collections.abc import Callable, Collection

from expcompile.errors import bad_input, did_you_mean
from expcompile.plan.sweep.axes import flat
from expcompile.plan.sweep.points import Point, bare, cell
from expcompile.yaml.nodes import Node, Seq, from_python, is_null, to_python

_MOST_SPELT_OUT = 1024  # combinations of one entry's lists


def exclusions(node: Node | None, keys: Collection[str]) -> Callable[[Point], bool] | None:
    """Gives whether a point is kept. A list of values stands for itself and for each of its items."""
    if node is None or is_null(node):
        return None
    names = dict.fromkeys(map(bare, keys))
    same: dict[str, str] = {}  # one identity for all that are equal
    # By the keys that they name: combinations of identities, and entries that have too many of those.
    listed: dict[tuple[str, ...], set[tuple[str | None, ...]]] = {}
    wide: list[dict[str, set[str]]] = []
    for entry in node.items if isinstance(node, Seq) else [node]:
        rule: dict[str, set[str]] = {}
        for key, item, at in flat(entry, "an `exclude` entry"):
            if bare(key) not in names:
                fix = did_you_mean(key, names, f"The sweep varies {', '.join(names)}.")
                raise bad_input("bad-sweep", f"`exclude` names `{key}`, which the sweep does not vary", at, fix)
            for value in (item, *(item.items if isinstance(item, Seq) else [])):
                # 0 and 0.0 are different points, but whoever excludes one means both.
                is_whole = type(number := to_python(value)) in (int, float) and abs(number) < 2**53 and number % 1 == 0
                equals = [value, *(from_python(kind(number), value.at) for kind in (int, float) if is_whole)]
                identities = [cell(key, equal).identity for equal in equals]
                same |= dict.fromkeys(identities, identities[-1])
                rule.setdefault(bare(key), set()).add(identities[-1])
        if math.prod(map(len, rule.values())) > _MOST_SPELT_OUT:
            wide.append(rule)
        else:
            named = tuple(sorted(rule))
            listed.setdefault(named, set()).update(itertools.product(*(rule[name] for name in named)))

    def is_kept(point: Point) -> bool:
        values = {bare(c.key): same.get(c.identity) for c in point}
        return not (
            any(tuple(map(values.get, named)) in combinations for named, combinations in listed.items())
            or any(all(values.get(name) in matches for name, matches in rule.items()) for rule in wide)
        )

    return is_kept
