"""What an app's source puts into Hydra's ConfigStore: its structured configs. Nothing is run."""

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from expcompile.source.modules import Module


class Store(NamedTuple):
    paths: frozenset[str]  # `name` or `group/name`, where the source spells them out
    keys: frozenset[str] | None  # at the top level of the config; None if the source does not show them all
    source: tuple[str, ...] = ()  # the code that gives them their values, without layout or comments


def read_store(modules: Sequence[Module], config_name: str | None, schema: ast.expr | None) -> Store | None:
    """None if the app stores nothing. `schema` is a class that the decorator stores as the primary config."""
    storing = [module for module in modules if "ConfigStore" in module.text or "hydra_zen" in module.text]
    if not storing and schema is None:
        return None
    nodes: dict[str, ast.expr | None] = {config_name or "": schema} if schema else {}
    for call in (call for module in storing for call in module.calls):
        if isinstance(call.func, ast.Attribute) and call.func.attr == "store":
            given: dict[str | None, ast.expr] = dict(zip(("name", "node", "group"), call.args, strict=False))
            given |= {keyword.arg: keyword.value for keyword in call.keywords}
            names = (getattr(given[key], "value", "") for key in ("group", "name") if key in given)
            path = "/".join(name if isinstance(name, str) else "?" for name in names if name is not None)
            nodes[path] = given.get("node")
    tops = [nodes[config_name]] if config_name in nodes else [node for path, node in nodes.items() if "/" not in path]
    classes = {
        node.name: node
        for module in modules
        if "class " in module.text and ("dataclass" in module.text or "attr" in module.text)
        for node in module.nodes
        if isinstance(node, ast.ClassDef)
    }
    keys = [key for node in tops for key in _keys(node, classes)]
    known = None if None in keys or not nodes else frozenset(filter(None, keys))
    return Store(frozenset(nodes), known, _source(nodes, classes, [*storing, *modules[:1]]))


def _source(
    nodes: dict[str, ast.expr | None], classes: dict[str, ast.ClassDef], modules: list[Module]
) -> tuple[str, ...]:
    """The stored nodes, and the fields and constants that they lead to."""
    definitions: dict[str, list[ast.AST]] = {name: [value] for m in modules for name, value in m.constants.items()}
    for name, node in classes.items():
        definitions[name] = [*node.bases, *(field for field in node.body if isinstance(field, ast.AnnAssign))]
    found: list[tuple[str, ast.AST]] = [(path, node) for path, node in nodes.items() if node]
    for _, part in found:  # which grows
        names = [getattr(inner, "id", None) or getattr(inner, "attr", "") for inner in ast.walk(part)]
        found += [(name, more) for name in names for more in definitions.pop(name, ())]
    return tuple(sorted(f"{name}: {ast.unparse(part)}" for name, part in found))


def _keys(node: ast.expr | None, classes: dict[str, ast.ClassDef]) -> Iterator[str | None]:
    """None stands for keys that cannot be seen."""
    if isinstance(node, ast.Dict):
        yield from (str(key.value) if isinstance(key, ast.Constant) else None for key in node.keys)
        return
    name = ast.unparse(node.func if isinstance(node, ast.Call) else node).rpartition(".")[2] if node else ""
    if name not in classes:
        yield None
        return
    yield from (ast.unparse(field.target) for field in classes[name].body if isinstance(field, ast.AnnAssign))
    for base in classes[name].bases:
        yield from _keys(base, {key: other for key, other in classes.items() if key != name})
