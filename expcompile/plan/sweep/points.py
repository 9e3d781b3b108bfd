"""A sweep's points: the values that name each one, and every combination of the axes."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from expcompile.errors import Location, bad_input
from expcompile.hydra_app.overrides import hydra_value
from expcompile.settings.interpolation import misread_number
from expcompile.settings.meta_keys import META_KEYS, WRAPPER
from expcompile.yaml.nodes import BOOLEAN_WORDS, Node, Scalar, to_python

MAX_POINTS = 1_000_000
_json = json.JSONEncoder(separators=(",", ":"), skipkeys=True, default=str).encode
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_MISREAD = re.compile(r"0+[1-7][0-7]+|.*:.*")  # the point would be named for one number, and a flag pass another
# Text that cannot stand as it is in a table, in YAML's double quotes or in Hydra's single ones; or that decides
# how a path is checked: a pattern, a URL or a placeholder.
_AWKWARD = re.compile(r"^[ ~]|[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff\\'\"$*?\[{]|://")


class Cell(NamedTuple):
    """One key's value at one point."""

    key: str  # with its `+` or `++`
    identity: str  # equal for equal values, however they were typed
    label: str
    form: str  # `number` or `text`, perhaps with a dash; empty if the script cannot fill it in
    node: Node
    param: str  # the key and the value, as in a JSON object


Point = tuple[Cell, ...]


class Axis(NamedTuple):
    """Keys that vary together. The size is known before any row is made."""

    keys: dict[str, Location]
    size: int
    rows: Callable[[], Iterable[Point]]

    def without(self, names: set[str]) -> "Axis":
        keys = {key: at for key, at in self.keys.items() if bare(key) not in names}
        if keys == self.keys:
            return self
        return Axis(keys, self.size, lambda: (tuple(c for c in row if c.key in keys) for row in self.rows()))


def bare(key: str) -> str:
    return key.lstrip("+~")


def cell(key: str, node: Node) -> Cell:
    value, name, text = to_python(node), bare(key), node.text or ""
    if type(value) in (int, float) and _NUMBER.fullmatch(text):
        form = "number"
    else:
        form = "text" if isinstance(value, str) and value and not _AWKWARD.search(value) else ""
    # A meta key reads what was typed: 12:00:00 is no number to it, and 3.10 is not 3.1.
    is_meta = name.partition(".")[0] in (*META_KEYS, WRAPPER) and isinstance(node, Scalar)
    if is_meta and type(value) in (int, float) and (not form or re.search(r"\.\d+0$", text)):
        value = text
    if type(value) is int and not form and isinstance(node, Scalar) and _MISREAD.fullmatch(text):
        raise misread_number(node, name)
    is_word = isinstance(value, bool) and text.lower() in BOOLEAN_WORDS  # which a flag passes on as typed
    if not form and not is_word and not (is_meta and text.isprintable() and text):
        text = re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", hydra_value(node))
    form = form and form + "-" * (text[0] == "-")
    return Cell(key, f"{name}={_sorted(value)!a}", f"{name}={text}", form, node, f"{_json(name)}:{_json(value)}")


def _sorted(value: object) -> object:
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value, key=str)}
    return list(map(_sorted, value)) if isinstance(value, list) else value


def point_id(point: Point) -> str:
    return hashlib.blake2s("\0".join(sorted([c.identity for c in point])).encode(), digest_size=6).hexdigest()


def combinations(
    axes: Sequence[Axis], is_kept: Callable[[Point], bool] | None, at: Location
) -> Callable[[], Iterator[Point]]:
    """Gives the points, as often as it is called. The last axis varies fastest."""
    if (total := math.prod(axis.size for axis in axes)) > MAX_POINTS:
        count = f"{total:,}" if total < 10**18 else "over 10^18"
        message = f"the sweep has {count} points; the limit is {MAX_POINTS:,}"
        raise bad_input("too-large", message, at, "Narrow it, or draw a sample with `random`.")

    def points() -> Iterator[Point]:
        # The first axis is not held in memory, since it may be the only one and have a million rows.
        first, others = axes[0].rows() if axes else [()], [list(axis.rows()) for axis in axes[1:]]
        found = (sum(rest, row) for row in first for rest in itertools.product(*others))
        return filter(is_kept, found) if is_kept else found

    return points
