"""The folders that a program's source puts on `sys.path`, where it spells them out. Nothing is run."""

import ast
import os
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from expcompile.source.modules import Module, module_file

_JOINS = r"str|fspath|Path|join|joinpath|abspath|realpath|normpath|as_posix|resolve|absolute|expanduser"


def imported_through_added_paths(modules: list[Module], workdir: str) -> dict[str, str]:
    """Each file, with the folder to copy for it. Of a folder that holds the project too, that is only the package."""
    added = [Path(os.path.realpath(path)) for module in modules for path in _added_paths(module, workdir)]
    found = {}
    for folder, module in product(added, modules):
        for name in (name for name in module.import_names if not name.startswith(".")):
            if file := module_file(name, module.path, [folder]):
                holds_project = Path(os.path.realpath(workdir)).is_relative_to(folder)
                found[os.path.realpath(file)] = str(file.parent if holds_project else folder)
    return found


def _added_paths(module: Module, workdir: str) -> Iterator[str]:
    for call in module.calls:
        if module.full_name(call.func) in ("sys.path.append", "sys.path.insert", "site.addsitedir") and call.args:
            path = _path(call.args[-1], module, workdir, 0)
            yield from () if "\0" in path else [os.path.join(workdir, os.path.expanduser(path))]


def _path(node: ast.AST, module: Module, workdir: str, depth: int) -> str:
    """It holds a NUL if only the running program knows it."""

    def of(part: ast.AST) -> str:
        return _path(part, module, workdir, depth + 1)

    def up(part: ast.AST, levels: int) -> str:
        return os.path.normpath(os.path.join(path, *[".."] * levels)) if "\0" not in (path := of(part)) else path

    match node if depth < 12 else None:
        case ast.Constant(str(text)):
            return text
        case ast.Name("__file__"):
            return str(module.path)
        case ast.Name(name) if name in module.constants:
            return of(module.constants[name])
        case ast.JoinedStr(parts):
            return "".join(of(part.value if isinstance(part, ast.FormattedValue) else part) for part in parts)
        case ast.BinOp(left, ast.Add(), right):
            return of(left) + of(right)
        case ast.BinOp(left, ast.Div(), right):
            return os.path.join(of(left), of(right))
        case ast.Attribute(path, "parent"):
            return up(path, 1)
        case ast.Subscript(ast.Attribute(path, "parents"), ast.Constant(int(index))) if index < 64:
            return up(path, index + 1)
        case ast.Call(function, arguments):
            holder, _, method = module.full_name(function).rpartition(".")
            if isinstance(function, ast.Attribute) and holder not in ("os", "os.path", "pathlib", "pathlib.Path"):
                arguments = [function.value, *arguments]
            if method in ("getcwd", "cwd", "home"):
                return "~" if method == "home" else workdir
            if arguments and method == "dirname":
                return up(arguments[0], 1)
            if arguments and re.fullmatch(_JOINS, method):
                return os.path.join(*map(of, arguments))
    return "\0"
