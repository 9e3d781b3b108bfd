"""Our named tuple does as Python's does."""

import copy
import typing

import pytest

from expcompile import tuples


class Ours(tuples.NamedTuple):
    name: str
    nodes: "int | None" = None
    count: int = 1


class Theirs(typing.NamedTuple):
    name: str
    nodes: "int | None" = None
    count: int = 1


@pytest.mark.parametrize(
    "use",
    [
        lambda kind: kind("a"),
        lambda kind: kind("a", 2, 3).count,
        lambda kind: kind(count=3, name="a")._asdict(),
        lambda kind: kind("a", 2)._replace(name="b", count=None),
        lambda kind: hash(kind("a")),
        lambda kind: repr(kind("a")).removeprefix(kind.__name__),
        lambda kind: (kind._fields, kind._field_defaults, kind.__match_args__, typing.get_type_hints(kind)),
        lambda kind: copy.deepcopy(kind("a", 2)),
    ],
)
def test_it_gives_the_same(use):
    assert use(Ours) == use(Theirs)


@pytest.mark.parametrize("kind", [Ours, Theirs])
@pytest.mark.parametrize(
    "misuse",
    [
        lambda kind: kind(nodes=2),
        lambda kind: kind("a", 2, 3, 4),
        lambda kind: kind("a", name="b"),
        lambda kind: kind("a", node=2),
        lambda kind: kind("a")._replace(node=2),
        lambda kind: setattr(kind("a"), "name", "b"),
    ],
)
def test_it_refuses_the_same(kind, misuse):
    with pytest.raises((TypeError, ValueError, AttributeError)):
        misuse(kind)
