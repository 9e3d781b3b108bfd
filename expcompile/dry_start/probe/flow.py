"""What the program will surely do, by following its source: which statements run, and what Hydra is to instantiate."""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from . import sources
from .sources import constant, name_of

if TYPE_CHECKING:
    Key = tuple[Any, ...]  # of a node of the config

_UNKNOWN, _ABSENT = object(), object()
_BUILDS, _LOOKS_UP = ("instantiate", "call"), ("get_class", "get_method", "get_object", "get_static_method")
_CHANGES = ("pop", "update", "merge_with", "setdefault", "clear", "merge_with_dotlist", "remove")
_COMPARISONS = {ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Is: operator.is_, ast.IsNot: operator.is_not}
_MOST_STEPS = 20_000


class Use(NamedTuple):
    key: Key
    sure: bool | None  # None if the config rules it out
    call: ast.Call | None  # None if the class is only looked up


class Flow:
    """`sure` is True where the job will get to, False where it may, and None where its config says it will not."""

    def __init__(self, config: Any = None) -> None:
        self.config = config
        self.sure: set[ast.stmt] = set()
        self.uses: list[Use] = []
        self.changed: set[Key] = set()  # what the code sets or removes
        self.tested: set[Key] = set()  # what it branches on
        self._may_have_ended, self._steps = False, 0
        self._open: list[ast.AST] = []
        self._attributes: dict[str, Key] = {}
        self._named: dict[str, list[tuple[str, ast.AST]]] = {}
        for file, tree in sources.trees().items():
            for node in tree.body:
                if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
                    self._named.setdefault(node.name, []).append((file, node))

    def module(self, file: str, is_main: bool) -> None:
        body = sources.trees()[file].body
        self.block([node for node in body if is_main or not sources.is_guard(node)], file, {}, True)

    def block(self, body: list[ast.stmt], file: str, names: dict[str, Any], sure: bool | None) -> bool | None:
        """Gives how sure it is that what follows the block runs."""
        for node in body:
            self._steps += 1
            sure = sure and not self._may_have_ended and self._steps < _MOST_STEPS
            if sure:
                self.sure.add(node)
            sure = self._statement(node, file, names, sure)
        return sure

    def _statement(self, node: ast.stmt, file: str, names: dict[str, Any], sure: bool | None) -> bool | None:
        maybe = sure and False
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            return sure
        if isinstance(node, ast.If):
            value = True if sources.is_guard(node) else self._value(node.test, names)
            self._calls(node.test, file, names, sure)
            if value is _UNKNOWN:
                start = self._branch(node.body, file, names, maybe), self._branch(node.orelse, file, names, maybe)
                return maybe if any(start) else sure
            taken, other = (node.body, node.orelse) if value else (node.orelse, node.body)
            self.block(other, file, dict(names), None)
            return self.block(taken, file, names, sure)
        if isinstance(node, ast.For):
            self._calls(node.iter, file, names, sure)
            for own, is_known in self._rounds(node.target, node.iter, names):
                self.block(node.body, file, own, sure if is_known and not _has(node, ast.Break) else maybe)
            return maybe if _has(node, ast.Return) else sure
        if isinstance(node, ast.With) and "suppress" not in ast.dump(node.items[0]):
            return self.block(node.body, file, names, sure)
        if isinstance(node, ast.Try) and all(isinstance(one.body[-1], ast.Raise) for one in node.handlers):
            return self.block(node.body, file, names, sure)
        if hasattr(node, "body") or hasattr(node, "cases"):
            parts: Any = (part for part in ast.iter_child_nodes(node) if not isinstance(part, (ast.expr, ast.withitem)))
            inner = [one for part in parts for one in ([part] if isinstance(part, ast.stmt) else part.body)]
            return maybe if self._branch(inner, file, names, maybe) else sure
        self._calls(node, file, names, sure)
        self._assign(node, names)
        return None if isinstance(node, (ast.Return, ast.Continue, ast.Break, ast.Raise)) else sure

    def _branch(self, body: list[ast.stmt], file: str, names: dict[str, Any], sure: bool | None) -> bool:
        """Follows a block that may not run. Gives whether it may leave early."""
        own = dict(names)
        self.block(body, file, own, sure)
        for name in [name for name in names if own.get(name) != names[name]]:
            del names[name]
        return any(_has(node, (ast.Return, ast.Continue, ast.Break)) for node in body)

    def _rounds(self, target: ast.expr, over: ast.expr, names: dict[str, Any]) -> Iterator[tuple[dict[str, Any], bool]]:
        """The names in each round of a loop, and whether it is one over a part of the config."""
        method = over.func.attr if isinstance(over, ast.Call) and isinstance(over.func, ast.Attribute) else ""
        key = self._key(over.func.value if method in ("items", "values") else over, names)  # type: ignore[attr-defined]
        held = _UNKNOWN if key is None else self._at(key)
        item = target.elts[-1] if method == "items" and isinstance(target, ast.Tuple) else target
        others = {name: value for name, value in names.items() if name not in map(name_of, ast.walk(target))}
        if key is not None and isinstance(held, dict if method in ("items", "values") else list):
            for index in held if isinstance(held, dict) else range(len(held)):
                yield {**others, name_of(item): (*key, index)}, True
        else:
            yield others, False

    def _assign(self, node: ast.stmt, names: dict[str, Any]) -> None:
        value = getattr(node, "value", None)
        key = self._key(value, names) if value else None
        for target in getattr(node, "targets", None) or filter(None, [getattr(node, "target", None)]):
            if (
                not isinstance(target, ast.Name)
                and (held := self._key(target.value, names) if hasattr(target, "value") else None) is not None
            ):
                self.changed.add(self._key(target, names) or held)
            elif name_of(target).startswith("self.") and key is not None:
                self._attributes[name_of(target)] = key
            elif isinstance(target, ast.Name) and key is not None:
                names[target.id] = key
            else:
                for part in ast.walk(target):
                    names.pop(name_of(part), None)

    def _calls(self, node: ast.AST, file: str, names: dict[str, Any], sure: bool | None) -> None:
        if isinstance(node, (ast.ListComp, ast.DictComp)) and len(node.generators) == 1:
            loop = node.generators[0]
            for own, is_known in self._rounds(loop.target, loop.iter, names):
                part = node.elt if isinstance(node, ast.ListComp) else node.value
                self._calls(part, file, own, sure and is_known and not loop.ifs)
            return
        is_lazy = isinstance(node, (ast.IfExp, ast.BoolOp, ast.Lambda, ast.GeneratorExp, ast.ListComp, ast.SetComp))
        for child in ast.iter_child_nodes(node):
            self._calls(child, file, names, sure and not is_lazy)
        if isinstance(node, ast.Call):
            self._call(node, file, names, sure and not self._may_have_ended)

    def _call(self, call: ast.Call, file: str, names: dict[str, Any], sure: bool | None) -> None:
        full = name_of(call.func)
        name, keys = full.rpartition(".")[2], [self._key(argument, names) for argument in call.args]
        if name in ("exit", "quit", "_exit") or full.startswith("os.exec"):
            fails = (
                "exec" not in name and call.args and (constant(call.args[0]) or isinstance(call.args[0], ast.JoinedStr))
            )
            self._may_have_ended |= sure is not None and not fails
        elif name in _CHANGES and isinstance(call.func, ast.Attribute):
            key, given = self._key(call.func.value, names), call.args
            key, given = (keys[0], given[1:]) if key is None and keys else (key, given)  # OmegaConf.update(config, ...)
            if key is not None:
                part = constant(given[0]) if given else None
                self.changed.add((*key, *part.split(".")) if isinstance(part, str) else key)
        elif found := self._function(full, file):
            home, function, skipped = found
            parameters = [one.arg for one in function.args.args][skipped:]
            own = {parameters[index]: key for index, key in enumerate(keys[: len(parameters)])}
            own.update({word.arg: self._key(word.value, names) for word in call.keywords if word.arg})
            self.enter(function, home, {name: key for name, key in own.items() if key is not None}, sure)
        elif keys and keys[0] is not None and name in _BUILDS + _LOOKS_UP:
            self.uses.append(Use(keys[0], sure, call) if name in _BUILDS else Use(keys[0][:-1], sure, None))

    def enter(self, function: ast.FunctionDef, file: str, names: dict[str, Any], sure: bool | None) -> None:
        if function not in self._open and self._steps < _MOST_STEPS and (names or sure):
            self._open.append(function)
            self.block(function.body, file, names, sure and not _has(function, (ast.Yield, ast.YieldFrom)))
            self._open.pop()

    def _function(self, full: str, file: str) -> tuple[str, ast.FunctionDef, int] | None:
        """The project's own function or constructor of this name, its file, and how many parameters are bound."""
        head, name = full.split(".")[0], full.rpartition(".")[2]
        found = self._named.get(name, [])
        here = [one for one in found if one[0] == file and full == name]
        if not here and not (len(found) == 1 and self._imports_own(file, head)):
            return None
        home, node = (here or found)[-1]
        if isinstance(node, ast.FunctionDef):
            return home, node, 0
        methods = (one for one in getattr(node, "body", ()) if isinstance(one, ast.FunctionDef))
        return next(((home, one, 1) for one in methods if one.name == "__init__"), None)

    def _imports_own(self, file: str, bound: str) -> bool:
        """Whether the file gets this name from a module that has a name of the project's."""
        parts = {part for path in sources.texts for part in path[: -len(".py")].split("/")}
        for node in sources.imports_of(file):
            for alias in node.names:
                if (alias.asname or alias.name.split(".")[0]) == bound:
                    module = getattr(node, "module", None) or alias.name
                    return bool(getattr(node, "level", 0)) or set(module.split(".")) <= parts
        return False

    def _key(self, node: ast.AST, names: dict[str, Any]) -> Key | None:
        """The part of the config that an expression names."""
        if name_of(node) in self._attributes or isinstance(node, ast.Name):
            return self._attributes.get(name_of(node), names.get(name_of(node)))
        if isinstance(node, ast.Attribute):
            holder, part = node.value, node.attr
        elif isinstance(node, ast.Subscript):
            holder, part = (
                node.value,
                constant(node.slice if isinstance(node.slice, ast.Constant) else getattr(node.slice, "value", node)),
            )
        elif (
            isinstance(node, ast.Call)
            and isinstance(node.func, ast.Attribute)
            and node.func.attr == "get"
            and node.args
        ):
            holder, part = node.func.value, constant(node.args[0])
        else:
            return None
        key = self._key(holder, names)
        return None if key is None or part is None else (*key, part)

    def _at(self, key: Key) -> Any:
        value = self.config
        for part in key:
            if isinstance(value, dict):
                value = value.get(part, _ABSENT)
            elif isinstance(value, list) and isinstance(part, int) and part < len(value):
                value = value[part]
            else:
                return _UNKNOWN
        is_changed = any(key[: len(changed)] == changed for changed in self.changed)
        return _UNKNOWN if is_changed or (isinstance(value, str) and "${" in value) else value

    def _value(self, node: ast.AST, names: dict[str, Any]) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if (key := self._key(node, names)) is not None:
            self.tested.add(key)
            value = self._at(key)
            if value is _ABSENT and isinstance(node, ast.Call):
                return self._value(node.args[1], names) if node.args[1:] else None
            return _UNKNOWN if value is _ABSENT else value
        if isinstance(node, ast.BoolOp):
            for part in node.values:
                value = self._value(part, names)
                if value is _UNKNOWN or bool(value) == isinstance(node.op, ast.Or):
                    break
            return value
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return _UNKNOWN if (value := self._value(node.operand, names)) is _UNKNOWN else not value
        if isinstance(node, ast.Call) and name_of(node.func) == "isinstance" and len(node.args) == 2:
            value = self._value(node.args[0], names)
            is_asked = value is not _UNKNOWN and name_of(node.args[1]).endswith("DictConfig")
            return isinstance(value, dict) if is_asked else _UNKNOWN
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            left, right = self._value(node.left, names), self._value(node.comparators[0], names)
            if left is _UNKNOWN or right is _UNKNOWN:
                return _UNKNOWN
            if isinstance(node.ops[0], (ast.In, ast.NotIn)) and isinstance(left, str) and isinstance(right, dict):
                return (left in right) == isinstance(node.ops[0], ast.In)
            if compare := _COMPARISONS.get(type(node.ops[0])):
                return compare(left, right)
        return _UNKNOWN


def _has(node: ast.AST, kinds: Any) -> bool:
    """Outside the functions that it defines."""
    inner = (child for child in ast.iter_child_nodes(node) if not isinstance(child, (ast.FunctionDef, ast.expr)))
    return (
        isinstance(node, kinds) or isinstance(getattr(node, "value", None), kinds) or any(_has(c, kinds) for c in inner)
    )
