"""What a program's source says about its `@hydra.main`. The source is parsed, never run."""

import ast
import os
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

from expcompile.config.decoding import read_text
from expcompile.config.nodes import Map
from expcompile.config.parsing import parse
from expcompile.errors import Location

# Names that no app uses: a config of the app's own would shadow ours.
GROUP = "expcompile"
PRIMARY = "expcompile_run"
GLOBAL_PACKAGE = "# @package _global_\n"


class HydraApp(NamedTuple):
    source: Path | None = None
    config_dir: Path | None = None
    config_name: str | None = None
    inspectable: bool = False  # the source shows where its whole config comes from


def import_places(module: str, workdir: Path) -> list[Path]:
    """Where `module` may lie, found without importing it or its parents."""
    roots: list[Path | str] = [workdir, workdir / "src", *os.environ.get("PYTHONPATH", "").split(os.pathsep), *sys.path]
    return [Path(root, *module.split(".")) for root in roots if root]


def module_source(module: str, workdir: Path) -> Path | None:
    files = (file for stem in import_places(module, workdir) for file in (stem / "__main__.py", Path(f"{stem}.py")))
    return next((file for file in files if os.path.isfile(file)), None)


def primary_config(app: HydraApp) -> Map:
    """The app's primary config as it is written; empty if there is no such file."""
    file = str(app.config_dir / f"{app.config_name}.yaml") if app.config_dir and app.config_name else ""
    root = parse(read_text(file), Location(file), []) if os.path.isfile(file) else None
    return root if isinstance(root, Map) else Map({}, Location(file), {})


def inspect_source(source: Path | None) -> HydraApp | None:
    """None if the program does not use `hydra.main`."""
    try:
        code = source.read_bytes() if source and os.path.isfile(source) else b""
        if not source or b"hydra" not in code:
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(code)
    except (OSError, SyntaxError, ValueError):
        return None
    names = _names_of_main(tree)
    call = next((n for n in ast.walk(tree) if isinstance(n, ast.Call) and ast.unparse(n.func) in names), None)
    if call is None:
        return None
    constants = {
        target.id: statement.value
        for statement in tree.body
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value
        for target in (statement.targets if isinstance(statement, ast.Assign) else [statement.target])
        if isinstance(target, ast.Name)
    }
    given: dict[str | None, ast.expr] = dict(zip(("config_path", "config_name"), call.args, strict=False))
    given |= {keyword.arg: keyword.value for keyword in call.keywords}
    path, name = (_strings(given.get(key), constants) for key in ("config_path", "config_name"))
    if "config_path" not in given and "version_base" not in given:
        path = ["."]
    folder = _config_dir(source, path, isinstance(given.get("config_path"), ast.Constant))
    unclear = None in given or any(
        not found and not isinstance(given.get(key, ast.Constant(None)), ast.Constant)
        for key, found in (("config_path", folder), ("config_name", len(name) == 1))
    )
    config_name = name[0].removesuffix(".yaml") if len(name) == 1 else None
    return HydraApp(source, folder, config_name, not unclear and b"ConfigStore" not in code)


def _names_of_main(tree: ast.AST) -> set[str]:
    names = {"hydra.main"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {f"{alias.asname}.main" for alias in node.names if alias.name == "hydra"}
        elif isinstance(node, ast.ImportFrom) and node.module in ("hydra", "hydra.main"):
            names |= {alias.asname or "main" for alias in node.names if alias.name == "main"}
    return names


def _strings(node: ast.AST | None, constants: dict[str, ast.expr]) -> list[str]:
    """The string literals of an expression, in order, through the module's constants."""
    if isinstance(node, ast.Constant):
        return [node.value] if isinstance(node.value, str) else []
    if isinstance(node, ast.Name) and node.id in constants:
        return _strings(constants[node.id], {k: v for k, v in constants.items() if k != node.id})
    return [text for part in ast.iter_child_nodes(node) for text in _strings(part, constants)] if node else []


def _config_dir(source: Path, pieces: list[str], is_literal: bool) -> Path | None:
    """A computed path is nearly always built on `__file__`, so it is looked for from there upwards."""
    if not pieces:
        return None
    bases = [source.parent] if is_literal else source.parents
    tails = [Path(*pieces)] if is_literal else [Path(*pieces), Path(*(piece.lstrip("/") for piece in pieces))]
    found = (os.path.normpath(base / tail) for base in bases for tail in tails)
    return next((Path(folder) for folder in found if os.path.isdir(folder)), None)
