"""What a program's source says about its `@hydra.main`. The source is parsed, never run."""

import ast
import os
import re
import sys
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from expcompile.errors import Location
from expcompile.source.modules import program_modules, read_module
from expcompile.yaml.files import read_text
from expcompile.yaml.nodes import Map, Node
from expcompile.yaml.reader import parse

if TYPE_CHECKING:
    from expcompile.hydra_app.config_store import Store

# Names that no app uses: a config of the app's own would shadow ours.
GROUP = "hydra.expcompile"  # Hydra keeps an override that starts with `hydra.` out of the job's own
PRIMARY = "expcompile_run"
SWEEPER_PARAMS = "hydra.sweeper.params"
GLOBAL_PACKAGE = "# @package _global_\n"
_SHORT = 2000  # characters of a script that may only start an app from an installed package


class HydraApp(NamedTuple):
    source: Path | None = None
    config_dir: Path | None = None
    config_name: str | None = None
    inspectable: bool = False  # the source shows where its whole config comes from
    store: "Store | None" = None


def import_places(module: str, workdir: Path) -> list[Path]:
    """Where `module` may lie, found without importing it or its parents."""
    roots: list[Path | str] = [workdir, workdir / "src", *os.environ.get("PYTHONPATH", "").split(os.pathsep), *sys.path]
    return [Path(root, *module.split(".")) for root in roots if root]


def package_folder(url: str, workdir: Path) -> Path | None:
    return next(filter(os.path.isdir, import_places(url.removeprefix("pkg://").replace("/", "."), workdir)), None)


def module_source(module: str, workdir: Path) -> Path | None:
    files = (file for stem in import_places(module, workdir) for file in (stem / "__main__.py", Path(f"{stem}.py")))
    return next((file for file in files if os.path.isfile(file)), None)


def primary_config(app: HydraApp) -> Map:
    """The app's primary config as it is written; empty if there is no such file."""
    file = str(app.config_dir / f"{app.config_name}.yaml") if app.config_dir and app.config_name else ""
    root = _parsed(read_text(file), file) if os.path.isfile(file) else None
    return root if isinstance(root, Map) else Map({}, Location(file), {})


@lru_cache(maxsize=8)
def _parsed(text: str, file: str) -> Node | None:
    return parse(text, Location(file), [])


def inspect_source(source: Path | None, workdir: Path | None = None) -> HydraApp | None:
    """None if the program does not use `hydra.main`."""
    if source is None or (module := read_module(source)) is None:
        return None
    workdir = workdir or Path.cwd()
    speaks_of_hydra = (re.search("hydra|config_name", other.text) for other in program_modules(source, workdir))
    if "import" not in module.text or (len(module.text) > _SHORT and not any(speaks_of_hydra)):
        return None
    from expcompile.hydra_app.decorator import find_decorator

    decorator = find_decorator(module, [source.parent, *import_places("", workdir), source.parent.parent])
    if decorator is None:
        return None
    from expcompile.hydra_app.config_store import read_store

    given, task_file, call_file = decorator
    path, name = _strings(given.get("config_path")), _strings(given.get("config_name"))
    if "config_path" not in given and "version_base" not in given:
        path = ["."]
    is_literal = isinstance(given.get("config_path"), ast.Constant)
    if is_literal and path and path[0].startswith("pkg://"):
        folder = package_folder(path[0], task_file.parent)
    else:
        folder = _config_dir([task_file] if is_literal else [task_file, call_file], path, is_literal)
    unclear = None in given or any(
        not found and not isinstance(given.get(key, ast.Constant(None)), ast.Constant)
        for key, found in (("config_path", folder), ("config_name", len(name) == 1))
    )
    config_name = name[0].removesuffix(".yaml") if len(name) == 1 else None
    modules = {other.path: other for file in {source, task_file} for other in program_modules(file, workdir)}
    given_to = ({keyword.arg: keyword.value for keyword in call.keywords} for call in module.calls)
    schema = next((named["schema"] for named in given_to if {"config_name", "schema"} <= named.keys()), None)
    store = read_store(list(modules.values()), config_name, schema)
    return HydraApp(source, folder, config_name, not unclear and store is None, store)


def _strings(node: ast.AST | None) -> list[str]:
    """The string literals of an expression, in order."""
    if isinstance(node, ast.Constant):
        return [node.value] if isinstance(node.value, str) else []
    return [text for part in ast.iter_child_nodes(node) for text in _strings(part)] if node else []


def _config_dir(sources: list[Path], pieces: list[str], is_literal: bool) -> Path | None:
    """A computed path is nearly always built on `__file__`, so it is looked for from there upwards."""
    if not pieces:
        return None
    bases = [up for source in sources for up in source.parents[: 1 if is_literal else None]]
    tails = [Path(*pieces)] if is_literal else [Path(*pieces), Path(*(piece.lstrip("/") for piece in pieces))]
    found = (os.path.normpath(base / tail) for base in bases for tail in tails)
    return next((Path(folder) for folder in found if os.path.isdir(folder)), None)
