"""A program's Python files: the one that is started, and those of its project that it imports. None is run."""

import ast
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path

_MOST_MODULES = 100
_MOST_BYTES = 2 * 1024 * 1024
_IMPORT = r"(?m)^[ \t]*(?:from +([\w.]+) +import *(?:\(([^()]*)\)|(.*))|import +(.+))"


class Module:
    """Parsing costs far more than a search of `text`, so search first."""

    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text

    @cached_property
    def nodes(self) -> list[ast.AST]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return list(ast.walk(ast.parse(self.text)))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return []

    @cached_property
    def calls(self) -> list[ast.Call]:
        return sorted((node for node in self.nodes if isinstance(node, ast.Call)), key=lambda call: call.lineno)

    @cached_property
    def statements(self) -> list[ast.stmt]:
        return self.nodes[0].body if self.nodes and isinstance(self.nodes[0], ast.Module) else []

    @cached_property
    def constants(self) -> dict[str, ast.expr]:
        """What is assigned at the top level."""
        return {
            target.id: statement.value
            for statement in self.statements
            if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value
            for target in (statement.targets if isinstance(statement, ast.Assign) else [statement.target])
            if isinstance(target, ast.Name)
        }

    @cached_property
    def imported(self) -> dict[str, str]:
        """The full name behind each name that an import binds."""
        names: dict[str, str] = {}
        for node in self.nodes:
            if isinstance(node, ast.Import):
                tops = (a.name.partition(".")[0] for a in node.names if not a.asname)
                names |= {top: top for top in tops} | {a.asname: a.name for a in node.names if a.asname}
            elif isinstance(node, ast.ImportFrom):
                names |= {a.asname or a.name: f"{'.' * node.level}{node.module or ''}.{a.name}" for a in node.names}
        return names

    def full_name(self, node: ast.AST) -> str:
        """`L.Trainer` gives `lightning.Trainer`; what is no name gives nothing."""
        if isinstance(node, ast.Attribute):
            return f"{self.full_name(node.value)}.{node.attr}"
        return self.imported.get(node.id, node.id) if isinstance(node, ast.Name) else ""

    @cached_property
    def import_names(self) -> list[str]:
        """Every module that an import line may name, with the dots of a relative one."""
        names: list[str] = []
        for origin, bracketed, listed, plain in re.findall(_IMPORT, self.text) if "import" in self.text else ():
            items = re.findall(r"(?:^|,)\s*([\w.]+)", re.sub(r"#.*", "", bracketed or listed or plain))
            names += [origin, *(f"{origin.removesuffix('.')}.{item}" for item in items)] if origin else items
        return names


def read_module(path: Path | None) -> Module | None:
    try:
        if path is None or not os.path.isfile(path):
            return None
        status = path.stat()
        return _read(path, status.st_mtime_ns, status.st_size) if status.st_size <= _MOST_BYTES else None
    except OSError:
        return None


@lru_cache(maxsize=4 * _MOST_MODULES)
def _read(path: Path, *version: int) -> Module:
    return Module(path, path.read_text(encoding="utf-8", errors="replace").removeprefix("\ufeff"))


def program_modules(entry: Path | None, workdir: Path) -> Iterator[Module]:
    """The nearest first. Each is read only when it is asked for."""
    if entry is None:
        return
    top = next((folder for folder in entry.parents if not os.path.isfile(folder / "__init__.py")), entry.parent)
    roots = list(dict.fromkeys((entry.parent, top, workdir, workdir / "src", entry.parent.parent)))
    queue, seen = [entry], set()
    for path in queue:
        if (module := read_module(path)) is None:
            continue
        yield module
        for name in module.import_names:
            if (key := (path.parent if name[:1] == "." else None, name)) in seen or len(queue) >= _MOST_MODULES:
                continue
            seen.add(key)
            if (found := module_file(name, path, roots)) and found not in queue:
                queue.append(found)


def module_file(name: str, importer: Path, roots: Iterable[Path]) -> Path | None:
    """The file that `importer` gets by importing `name`, which has the dots of a relative import."""
    dots = len(name) - len(name.lstrip("."))
    places = importer.parents[dots - 1 : dots] if dots else roots
    stems = (os.path.join(place, *name[dots:].split(".")) for place in places)
    return next((Path(f) for stem in stems for f in (f"{stem}/__init__.py", f"{stem}.py") if os.path.isfile(f)), None)
