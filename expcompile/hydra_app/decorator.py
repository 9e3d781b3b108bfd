"""Finding the arguments that reach `hydra.main`, also through a wrapper in another module. Nothing is run."""

import ast
import copy
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from expcompile.source.modules import Module, module_file, read_module

_PARAMETERS = ("config_path", "config_name", "version_base")
_MAIN = ("hydra.main", "hydra.main.main")
_MOST_STEPS = 4  # wrappers, or modules that pass a name on

Names = Mapping[str, ast.expr]


class Decorator(NamedTuple):
    arguments: dict[str | None, ast.expr]  # with constants written in; None stands for any that cannot be seen
    task_file: Path  # a relative `config_path` starts beside it
    call_file: Path  # `__file__`, where `hydra.main` is called


def find_decorator(module: Module, roots: Sequence[Path]) -> Decorator | None:
    """`roots` are the folders that imports start from."""
    decorators = [d for node in module.nodes if isinstance(node, ast.FunctionDef) for d in node.decorator_list]
    calls = [d if isinstance(d, ast.Call) else ast.Call(d, [], []) for d in decorators]
    # A short script may only call an app that is defined elsewhere.
    calls += [c for c in module.calls if not c.args or module.full_name(c.func) in _MAIN or _names_config(c)]
    found = (_follow(module, call, module.constants, roots, _MOST_STEPS) for call in calls)
    if decorator := next(filter(None, found), None):
        return decorator
    # The wrapper's package may be installed only where the job runs.
    for call in calls[: len(decorators)]:
        if "hydra" in module.full_name(call.func).lower() and _names_config(call):
            given = _bound(call, module.constants, (), _PARAMETERS)
            return Decorator({"config_path": ast.Constant("."), **given, None: call}, module.path, module.path)
    return None


def _names_config(call: ast.Call) -> bool:
    return any(keyword.arg in _PARAMETERS for keyword in call.keywords)


def _follow(module: Module, call: ast.Call, names: Names, roots: Sequence[Path], steps: int) -> Decorator | None:
    name = module.full_name(call.func)
    if name == "functools.partial" and call.args:
        return _follow(module, ast.Call(call.args[0], call.args[1:], call.keywords), names, roots, steps)
    if name in _MAIN or name.endswith(".hydra_main"):  # the second is hydra-zen's
        return Decorator(_bound(call, names, (), _PARAMETERS), module.path, module.path)
    if name == "hydra._internal.utils._run_hydra":  # which NeMo calls
        given = _bound(call, names, ("args", "args_parser", "task_function"), _PARAMETERS)
        return Decorator(given, module.path, module.path)
    home, definition = _definition(module, name, roots, _MOST_STEPS) if steps else (module, None)
    if isinstance(definition, ast.Call):
        inner = _follow(home, definition, home.constants, roots, steps - 1)
        return inner and Decorator(inner.arguments | _bound(call, names, (), ()), module.path, inner.call_file)
    if not isinstance(definition, ast.FunctionDef) or "hydra" not in home.text:
        return None
    inside = {**home.constants, **_parameters(definition, call, names)}
    for node in (node for node in ast.walk(definition) if isinstance(node, ast.Call)):
        if inner := _follow(home, node, inside, roots, steps - 1):
            return inner if node in definition.decorator_list else inner._replace(task_file=module.path)
    return None


def _spread(call: ast.Call, names: Names) -> tuple[list[ast.expr], dict[str | None, ast.expr]]:
    """A call's arguments, with `*args` and `**kwargs` spread where they are known."""
    positional: list[ast.expr] = []
    keywords: dict[str | None, ast.expr] = {}
    for argument in (_inlined(argument, names) for argument in call.args):
        is_known = isinstance(argument, ast.Starred) and isinstance(argument.value, ast.Tuple)
        positional += argument.value.elts if is_known else [argument]  # type: ignore[attr-defined]
    for keyword in call.keywords:
        value = _inlined(keyword.value, names)
        if keyword.arg is None and isinstance(value, ast.Dict):
            keywords |= {getattr(key, "value", None): item for key, item in zip(value.keys, value.values, strict=True)}
        else:
            keywords[keyword.arg] = value
    return positional, keywords


def _bound(call: ast.Call, names: Names, skipped: Sequence[str], wanted: Sequence[str]) -> dict[str | None, ast.expr]:
    positional, keywords = _spread(call, names)
    return {**dict(zip(wanted, positional[len(skipped) :], strict=False)), **keywords}


def _parameters(function: ast.FunctionDef, call: ast.Call, names: Names) -> dict[str, ast.expr]:
    signature, (positional, keywords) = function.args, _spread(call, names)
    ordered = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
    values = dict(zip(reversed(ordered), reversed(signature.defaults), strict=False))
    values |= {p.arg: value for p, value in zip(signature.kwonlyargs, signature.kw_defaults, strict=True) if value}
    values |= dict(zip(ordered, positional, strict=False))
    own = {*ordered, *(parameter.arg for parameter in signature.kwonlyargs)}
    values |= {key: value for key, value in keywords.items() if key and key in own}
    if signature.vararg:
        values[signature.vararg.arg] = ast.Tuple(positional[len(ordered) :])
    if signature.kwarg:
        others = {key: value for key, value in keywords.items() if key not in own}
        values[signature.kwarg.arg] = ast.Dict([ast.Constant(key) for key in others], list(others.values()))
    return values


def _inlined(expression: ast.expr, names: Names) -> ast.expr:
    class Inliner(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            others = {name: value for name, value in names.items() if name != node.id}
            return _inlined(names[node.id], others) if node.id in names else node

    inlined: ast.expr = Inliner().visit(copy.deepcopy(expression))
    return inlined


def _definition(module: Module, name: str, roots: Sequence[Path], steps: int) -> tuple[Module, ast.AST | None]:
    """What a full name is defined as, and where."""
    origin, _, own = name.rpartition(".")
    if "." not in name:
        functions = (s for s in module.statements if isinstance(s, ast.FunctionDef) and s.name == name)
        return module, next(functions, None) or module.constants.get(name)
    if not steps or origin.partition(".")[0] in (*sys.stdlib_module_names, "hydra"):
        return module, None
    home = read_module(module_file(origin, module.path, roots))
    # Parsing a large library takes long, so one that does not speak of Hydra is not followed.
    if home is None or own not in home.text or ("hydra" not in home.text and "site-packages" in home.path.parts):
        return module, None
    return _definition(home, home.imported.get(own, own), roots, steps - 1)
