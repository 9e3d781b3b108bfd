"""A YAML document as a tree that remembers where each value was written.

Trees are never changed in place: aliases share nodes, and a sweep derives many trees from one.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from expcompile.errors import Location


class Scalar(NamedTuple):
    value: Any  # what OmegaConf would read
    text: str  # what was typed
    at: Location


class Seq(NamedTuple):
    items: list["Node"]
    at: Location
    text: str | None = None  # set for an override, whose key may want it as text


class Map(NamedTuple):
    entries: dict[Any, "Node"]
    at: Location
    key_at: dict[Any, Location]
    text: str | None = None

    def where(self, key: Any) -> Location:
        return self.key_at.get(key) or self.entries[key].at

    def without(self, *keys: Any) -> "Map":
        dropped = set(keys)
        return self._replace(entries={k: v for k, v in self.entries.items() if k not in dropped})

    def only(self, *keys: Any) -> "Map":
        kept = set(keys)
        return self._replace(entries={k: v for k, v in self.entries.items() if k in kept})

    def section(self, key: str) -> "Map":
        """The mapping under `key`; an empty one if there is none."""
        node = self.entries.get(key)
        return node if isinstance(node, Map) else Map({}, self.at, {})


Node = Scalar | Seq | Map
N = TypeVar("N", bound=Seq | Map)
KeyPath = tuple[Any, ...]
KEYWORDS = {None: "null", True: "true", False: "false"}
BOOLEAN_WORDS = ("no", "off", "yes", "on")  # booleans to YAML, but words to a program


def is_null(node: Node | None) -> bool:
    return node is None or (isinstance(node, Scalar) and node.value is None)


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def undotted(key: str) -> KeyPath:
    """Of `a.b` or `a[0]`, as OmegaConf reads them."""
    return tuple(filter(None, key.replace("[", ".").replace("]", ".").split(".")))


def map_of(values: Mapping[Any, Any], at: Location) -> Map:
    return Map({key: from_python(item, at) for key, item in values.items()}, at, {})


def from_python(value: Any, at: Location) -> Node:
    if isinstance(value, Scalar | Seq | Map):
        return value
    if isinstance(value, dict):
        return map_of(value, at)
    if isinstance(value, list | tuple):
        return Seq([from_python(item, at) for item in value], at)
    if value is None or isinstance(value, bool):
        return Scalar(value, KEYWORDS[value], at)
    if isinstance(value, int | float | bytes):
        return Scalar(value, str(value), at)
    return Scalar(str(value), str(value), at)


def to_python(node: Node) -> Any:
    if isinstance(node, Map):
        return {key: to_python(item) for key, item in node.entries.items()}
    if isinstance(node, Seq):
        return [to_python(item) for item in node.items]
    return node.value


def children(node: Node) -> Iterable[tuple[Any, Node]]:
    """With the key or index of each."""
    return node.entries.items() if isinstance(node, Map) else enumerate(node.items) if isinstance(node, Seq) else ()


def mapped(node: N, new: Callable[[Any, Node], Node]) -> N:
    """A copy of a list or mapping, with what `new` makes of each key and child."""
    values = {key: new(key, item) for key, item in children(node)}
    return cast(N, Map(values, *node[1:]) if isinstance(node, Map) else Seq([*values.values()], node.at, node.text))


def bracketed(node: Node, value: Callable[[Scalar], str], key: Callable[[Any], str] = str, space: str = "") -> str:
    """On one line, in `[ ]` and `{ }`, as YAML, Python, Hydra and OmegaConf all write it."""
    if isinstance(node, Scalar):
        return value(node)
    items = [(name, bracketed(item, value, key, space)) for name, item in children(node)]
    if isinstance(node, Seq):
        return "[" + f",{space}".join(text for _, text in items) + "]"
    return "{" + f",{space}".join(f"{key(name)}:{space}{text}" for name, text in items) + "}"


def _own_key(node: Node, key: Any) -> Any:
    """The key or index by which `node` holds `key`, which may be a number written as text."""
    if isinstance(node, Map) and key in node.entries:
        return key
    try:
        number = int(key)
    except (TypeError, ValueError):
        return None
    if isinstance(node, Seq) and -len(node.items) <= number < len(node.items):
        return number % len(node.items)
    return number if isinstance(node, Map) and number in node.entries else None


def child(node: Node, key: Any) -> Node | None:
    own = _own_key(node, key)
    if own is None or isinstance(node, Scalar):
        return None
    return node.entries[own] if isinstance(node, Map) else node.items[own]


def find(node: Node, path: Sequence[Any]) -> Node | None:
    found: Node | None = node
    for key in path:
        found = None if found is None else child(found, key)
    return found


def with_value(tree: Map, path: Sequence[Any], value: Node | None) -> Map:
    """A copy of `tree` with `value` at `path`, or with nothing there if `value` is None."""
    result = _replaced(tree, path, value)
    assert isinstance(result, Map)
    return result


def _replaced(node: Node | None, path: Sequence[Any], value: Node | None) -> Node | None:
    if not path:
        return value
    own = None if node is None else _own_key(node, path[0])
    if node is None or own is None:
        if value is None:
            return node
        node, own = node if isinstance(node, Map) else Map({}, value.at, {}), path[0]
    new = _replaced(child(node, own), path[1:], value)
    if isinstance(node, Seq):
        return Seq([*node.items[:own], *([] if new is None else [new]), *node.items[own + 1 :]], node.at)
    assert isinstance(node, Map)
    return node.without(own) if new is None else Map({**node.entries, own: new}, node.at, node.key_at)


def merged(base: Map, over: Map) -> Map:
    """Mappings merge key by key; anything else in `over` replaces what `base` has."""
    entries = dict(base.entries)
    for key, node in over.entries.items():
        under = entries.get(key)
        entries[key] = merged(under, node) if isinstance(under, Map) and isinstance(node, Map) else node
    return Map(entries, over.at, {**base.key_at, **over.key_at})


def walk(node: Node, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Node]]:
    """Every node, in the order of the file."""
    yield path, node
    for key, item in children(node):
        if isinstance(item, Scalar):
            yield (*path, key), item
        else:
            yield from walk(item, (*path, key))


def strings(node: Node, path: KeyPath = ()) -> list[tuple[KeyPath, Scalar]]:
    """Those of `walk` that are text. A compile asks often, and this takes a third of the time."""
    found = [(path, node)] if isinstance(node, Scalar) and isinstance(node.value, str) else []
    for key, item in children(node):
        if not isinstance(item, Scalar):
            found += strings(item, (*path, key))
        elif isinstance(item.value, str):
            found.append(((*path, key), item))
    return found
