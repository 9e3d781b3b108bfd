"""Which files are the project's own, and what they say."""

from __future__ import annotations

import ast
import functools
import os
import re
import warnings
from typing import Any

_STANDARD = os.path.dirname(os.path.realpath(os.__file__)) + os.sep
_PROBE = os.path.dirname(__file__) + os.sep

roots: list[str] = []  # the project's folders
adopted: list[str] = []  # an installed package that is the program
texts: dict[str, bytes] = {}
_trees: dict[str, ast.Module | SyntaxError] = {}
_kinds: dict[str, str] = {}


def kind_of(file: str | None) -> str:
    """`own`, `standard` or `library`."""
    if not file or file.startswith(("<", _PROBE)) or file in ("built-in", "frozen"):
        return "standard"
    if file not in _kinds:
        real = (
            file if is_installed(file) and not adopted else os.path.realpath(file)
        )  # which is slow, thousands of times
        if real.startswith(tuple(adopted)):
            _kinds[file] = "own"
        elif is_installed(real):
            _kinds[file] = "library"
        elif real.startswith(_STANDARD):
            _kinds[file] = "standard"
        else:
            _kinds[file] = "own" if real.startswith(tuple(roots)) or file.startswith(tuple(roots)) else "library"
    return _kinds[file]


def is_own(file: str | None) -> bool:
    return kind_of(file) == "own"


def is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/dist-packages/" in file


def adopt(file: str) -> None:
    """Counts the file's whole package as the program's own."""
    top = os.path.realpath(file)
    while os.path.isfile(os.path.join(os.path.dirname(top), "__init__.py")):
        top = os.path.dirname(top)
    adopted.append(top + os.sep if os.path.isdir(top) else top)
    _kinds.clear()


def parsed(file: str) -> ast.Module | SyntaxError:
    if file not in _trees:
        with open(file, "rb") as source:
            texts[file] = source.read()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                compile(texts[file], file, "exec", dont_inherit=True)  # which finds more than the parser does
                _trees[file] = ast.parse(texts[file], file)
        except (SyntaxError, ValueError) as error:
            _trees[file] = error if isinstance(error, SyntaxError) else SyntaxError(str(error))
    return _trees[file]


def trees() -> dict[str, ast.Module]:
    return {file: tree for file, tree in _trees.items() if isinstance(tree, ast.Module)}


@functools.lru_cache(maxsize=None)  # noqa: UP033 (Python 3.8)
def imports_of(file: str) -> list[ast.Import | ast.ImportFrom]:
    nodes = (node for node in ast.walk(trees()[file]) if isinstance(node, (ast.Import, ast.ImportFrom)))
    return sorted(nodes, key=lambda node: node.lineno)


def mentions(pattern: str) -> bool:
    """Whether any file that has been read does, outside a line that is a comment."""
    return any(re.search(rb"(?m)^(?![ \t]*#).*(?:%b)" % pattern.encode(), text) for text in texts.values())


def is_guard(node: ast.AST) -> bool:
    """`if __name__ == "__main__":`"""
    test = node.test if isinstance(node, ast.If) else None
    if not (isinstance(test, ast.Compare) and isinstance(test.ops[0], (ast.Eq, ast.In))):
        return False
    return {"__name__", "__main__"} <= {getattr(n, "id", None) or constant(n) for n in ast.walk(test)}


def constant(node: ast.AST) -> Any:
    return node.value if isinstance(node, ast.Constant) else None


def name_of(node: ast.AST) -> str:
    """`a.b.c`; what is no name gives nothing."""
    if isinstance(node, ast.Attribute):
        return f"{name_of(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def around(file: str, line: int) -> list[ast.AST]:
    """The statements that hold this line in one of their blocks, within its function."""
    holders: list[ast.AST] = []
    for node in ast.walk(parsed(file)) if isinstance(parsed(file), ast.Module) else ():  # type: ignore[arg-type]
        body = getattr(node, "body", None)
        if isinstance(body, list) and body and body[0].lineno <= line <= (getattr(node, "end_lineno", 0) or 0):
            holders = [] if isinstance(node, ast.FunctionDef) else [*holders, node]
    return holders
