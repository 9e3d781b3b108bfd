"""Each `_target_` of a composed config is imported, and its signature held against the node. None is called."""

from __future__ import annotations

import ast
import importlib
import inspect
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from . import failures, imports, report, sources
from .cases import Case, walk
from .flow import Flow, Use

if TYPE_CHECKING:
    from .flow import Key

_HYDRAS = ("_target_", "_partial_", "_recursive_", "_convert_", "_args_", "_execution_whitelist_")
_resolved: dict[str, Any] = {}


class _NoSuchName(Exception):
    def __init__(self, holder: str, name: str, choices: list[str]) -> None:
        super().__init__(f"`{holder}` has no `{name}`")
        self.where = {"word": name, "choices": choices}


def check(config: Any, plain: dict[str, Any], task: tuple[str, ast.FunctionDef] | None, case: Case) -> set[Key]:
    """Gives the keys whose other values could change the verdict."""
    nodes, decisive = list(_nodes(plain, ())), set()
    for _, node in nodes:
        for name in re.findall(r"\$\{\.*([\w.]+)", node["_target_"]):
            decisive |= {key for key, _ in walk(plain, ()) if ".".join(map(str, key)).endswith(name)}
    found = {key: _target(config, key, node) for key, node in nodes}
    flow = Flow(plain)
    if task and nodes:
        flow.enter(task[1], task[0], {task[1].args.args[0].arg: ()}, True)
    for key, node in nodes:
        for use in _uses(flow, plain, key):
            for level, code, message, at, where in _findings(found[key], key, node, use, flow):
                decisive |= flow.tested
                report.found(level, code, message, case=case.number, key=[*key, *at], target=node["_target_"], **where)
    return decisive


def _nodes(plain: Any, key: Key) -> Iterator[tuple[Key, dict[str, Any]]]:
    for at, node in walk(plain, key):
        if isinstance(node, dict) and isinstance(node.get("_target_"), str) and node["_target_"] != "???":
            yield at, node


def _target(config: Any, key: Key, node: dict[str, Any]) -> Any:
    """The class or function, the error that importing it gave, or None if its name is not known here."""
    name = node["_target_"]
    if "${" in name:
        try:
            for part in (*key, "_target_"):
                config = config[part]
        except Exception:
            return None
        name = str(config)
    if name not in _resolved:
        try:
            _resolved[name] = _import(name)
        except (Exception, SystemExit) as error:
            _resolved[name] = error
    return _resolved[name]


def _import(name: str) -> Any:
    """As Hydra does."""
    top, *parts = name.split(".")
    found: Any = importlib.import_module(top)
    for index, part in enumerate(parts):
        if sources.is_own(file := getattr(found, "__dict__", {}).get("__file__") or ""):
            imports.read(file, found.__package__ or "")
        holder = ".".join([top, *parts[:index]])
        if hasattr(found, part):
            found = getattr(found, part)
            continue
        try:
            found = importlib.import_module(f"{holder}.{part}")
        except ModuleNotFoundError as error:
            if not f"{holder}.{part}.".startswith(f"{error.name}."):
                raise
            raise _NoSuchName(holder, part, [*failures.public_names(found), *imports.modules_in(found)]) from None
    return found


def _uses(flow: Flow, plain: Any, key: Key) -> list[Use]:
    """How the node is reached: by a call of its own, or within another node. One that may be, if neither is seen."""
    uses = []
    for use in (use for use in flow.uses if key[: len(use.key)] == use.key):
        if use.key == key:
            uses.append(use)
        elif use.call:
            given = {word.arg for word in use.call.keywords}
            holders = [
                node for at, node in walk(plain, ()) if use.key == at[: len(use.key)] and at == key[: len(at)] != key
            ]
            is_off = any(isinstance(node, dict) and node.get("_recursive_", True) is not True for node in holders)
            if not (is_off or given & {None, "_recursive_", key[len(use.key)]}):
                uses.append(Use(key, use.sure, ast.Call(ast.Name(""), [ast.Name("")], [])))
    return (
        [use for use in uses if use.sure]
        or [use for use in uses if use.sure is False][:1]
        or uses[:1]
        or [Use(key, False, None)]
    )


def _findings(
    target: Any, key: Key, node: dict[str, Any], use: Use, flow: Flow
) -> Iterator[tuple[str, str, str, list[str], dict[str, Any]]]:
    name = node["_target_"]
    given = {word.arg for word in use.call.keywords} if use.call else set()

    def level(*parts: str) -> str:
        """An error only if the call is sure, and neither it nor other code replaces what is wrong."""
        is_changed = any((*key, part)[: len(changed)] == changed for changed in flow.changed for part in parts)
        if use.sure is None or is_changed or "_target_" in given:
            return "detail"
        return "error" if use.sure else "warning"

    if isinstance(target, _NoSuchName):
        yield level("_target_"), "bad-target", f"`{name}` does not resolve: {target}", ["_target_"], target.where
    elif isinstance(target, BaseException):
        code, message, where = failures.describe(target)
        place = f" ({where['file']}:{where['line']})" if where["file"] else ""
        if doubt := failures.why_unsure(target):
            yield "note", "bad-target", f"`{name}` was not checked, since {doubt}: {message}{place}", ["_target_"], {}
        elif where["file"] and level("_target_") == "error":
            yield "error", code, f"{message}; the config needs this file for `{name}`", ["_target_"], where
        else:
            near = {k: v for k, v in where.items() if k in ("module", "word", "choices")}
            yield level("_target_"), "bad-target", f"`{name}` cannot be imported: {message}{place}", ["_target_"], near
    elif (use.call or not use.sure) and (signature := _signature(target)):
        parameters = list(signature.parameters.values())
        named = [one.name for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
        keywords = [str(word) for word in node if word not in _HYDRAS]
        mostly_fits = 2 * len(set(keywords) & set(named)) > len(keywords)  # else the code may read the node itself
        is_wrapped = inspect.signature(target, follow_wrapped=False) != signature
        if not any(one.kind == one.VAR_KEYWORD for one in parameters):
            for word in (word for word in keywords if word not in named):
                how = level("_target_", word)
                how = "warning" if how == "error" and is_wrapped and not _passes_on(target) else how
                where = {"word": word, "choices": named, "only_if_near": not use.call and not mostly_fits}
                yield how, "target-arguments", f"`{name}` takes no `{word}`", [word], where
        is_partial = node.get("_partial_", False) is not False or given & {None, "_partial_", "_args_"}
        if use.call and not (is_partial or is_wrapped or any(isinstance(one, ast.Starred) for one in use.call.args)):
            filled = len(use.call.args) - 1 or len(node.get("_args_") or ())
            for index, one in enumerate(parameters):
                is_given = one.name in (*keywords, *given) or (index < filled and one.kind != one.KEYWORD_ONLY)
                if one.default is one.empty and one.name in named and not is_given:
                    yield (
                        level("_target_", one.name),
                        "target-arguments",
                        f"`{name}` still needs `{one.name}`",
                        ["_target_"],
                        {},
                    )


def _signature(target: Any) -> inspect.Signature | None:
    """One that was stated by hand, as pydantic's is, may take more than it says."""
    try:
        return None if getattr(target, "__signature__", None) else inspect.signature(target)
    except (TypeError, ValueError):
        return None


def _passes_on(target: Any) -> bool:
    """Whether its decorators surely hand on every keyword. Others may rename or drop some."""
    function = target.__init__ if inspect.isclass(target) else target
    while hasattr(function, "__wrapped__"):
        code = getattr(function, "__code__", None)
        if (
            not (code and re.search(r"/(lightning\w*|pytorch_lightning|torch)/", code.co_filename))
            or "pop" in code.co_names
        ):
            return False
        function = function.__wrapped__
    return True
