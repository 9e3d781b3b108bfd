"""An argparse parser, built again from what a script says of it, for when the script itself cannot be run that far."""

from __future__ import annotations

import argparse
import ast
import builtins
import pathlib
from typing import Any

from . import sources
from .sources import name_of

_NAMES = {name: getattr(builtins, name) for name in ("int", "float", "str", "bool", "list")}
_NAMES.update({"Path": pathlib.Path, "pathlib.Path": pathlib.Path})
_NAMES.update(
    {f"argparse.{name}": getattr(argparse, name) for name in argparse.__all__ if name.isupper() or "Action" in name}
)
_ADDS = ("add_argument", "add_argument_group", "add_mutually_exclusive_group", "set_defaults")
_ONLY_HELP = ("help", "description", "epilog", "formatter_class", "metavar", "prog", "usage", "title")


def written_parser(file: str, sure: set[ast.stmt]) -> argparse.ArgumentParser | None:
    """None unless plain statements in one block make the parser, and nothing else touches it or `sys.argv`."""
    if sources.mentions(r"\bargv\b|parse_known_args"):
        return None
    for node in ast.walk(sources.trees()[file]):
        body = getattr(node, "body", None)
        if isinstance(body, list) and body and body[0] in sure:
            try:
                if parser := _built(body, sure):
                    return parser
            except (ValueError, TypeError, argparse.ArgumentError):
                return None
    return None


def _built(body: list[ast.stmt], sure: set[ast.stmt]) -> argparse.ArgumentParser | None:
    made: dict[str, Any] = {}
    for node in body:
        call = getattr(node, "value", None)
        holder, _, method = name_of(call.func).rpartition(".") if isinstance(call, ast.Call) else ("", "", "")
        if method == "ArgumentParser" and holder == "argparse":
            function: Any = argparse.ArgumentParser
        elif holder in made and method in _ADDS:
            function = getattr(made[holder], method)
        elif holder in made and method == "parse_args" and not (call.args or call.keywords):  # type: ignore[union-attr]
            return made[holder] if node in sure else None
        elif any(name_of(part) in made for part in ast.walk(node)):
            return None
        else:
            continue
        assert isinstance(call, ast.Call)
        result = function(*map(_value, call.args), **_keywords(call))
        made.update({name_of(target): result for target in getattr(node, "targets", ())})
    return None


def _keywords(call: ast.Call) -> dict[str, Any]:
    given: dict[str, Any] = {}
    unknown = set()
    for keyword in (keyword for keyword in call.keywords if keyword.arg not in _ONLY_HELP):
        try:
            given[keyword.arg or ""] = _value(keyword.value)
        except ValueError:
            if keyword.arg not in ("default", "type", "choices"):
                raise
            unknown.add(keyword.arg)
    if "default" in unknown:
        given["default"] = None
    if "type" in unknown:
        given.pop("choices", None)
    return given


def _value(node: ast.expr) -> Any:
    return _NAMES[name_of(node)] if name_of(node) in _NAMES else ast.literal_eval(node)
