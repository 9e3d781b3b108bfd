"""Reading the imports that were not run: those after a failure, in functions, or in a script with no guard."""

from __future__ import annotations

import ast
import importlib.util
import os
import re
import sys
import traceback
from importlib.machinery import ModuleSpec, PathFinder

from . import failures, report, sources
from .flow import Flow

_MOST_FILES = 200
# After any of these, reading cannot tell what an import will find.
_MEDDLES = (
    r"sys\.(path|modules|meta_path)|from sys import|setup_root|autoroot|addsitedir|__path__|pip.{1,6}install|chdir\("
)
_packages: dict[str, str] = {}  # of each file that has been read, for its relative imports
_order: list[str] = []
sought: set[str] = set()


def locate(name: str) -> ModuleSpec | str:
    """Without importing anything. Gives the name that is missing, or nothing if it is not for us to say."""
    spec = None
    parts = name.split(".")
    sought.update(parts)
    for depth in range(1, len(parts) + 1):
        partial = ".".join(parts[:depth])
        if partial in sys.modules:
            spec = getattr(sys.modules[partial], "__spec__", None)
            if spec is None or partial == "__main__":
                return ""
            continue
        if spec is None:
            spec = importlib.util.find_spec(partial)
        elif any(sources.is_own(os.path.join(folder, "")) for folder in _folders(spec)):
            spec = PathFinder.find_spec(parts[depth - 1], _folders(spec))
        else:
            return partial if sources.is_own(spec.origin) else ""
        if spec is None:
            return partial
    return spec or ""


def _folders(spec: ModuleSpec) -> list[str]:
    places = spec.submodule_search_locations
    return list(getattr(places, "_path", places) or ())  # a bare folder's list would look for its parent's module


def read(file: str, package: str = "") -> None:
    """The file, and the project's modules that it imports."""
    _packages.setdefault(file, package)
    queue = [file]
    for path in queue:
        if path not in _order:
            _order.append(path)
        if isinstance(sources.parsed(path), ast.Module):
            for node in sources.imports_of(path):
                more = [one for one in _own_files(node, path) if one not in queue]
                queue += more[: _MOST_FILES - len(queue)]


def _modules(node: ast.Import | ast.ImportFrom, file: str) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    try:
        return [importlib.util.resolve_name("." * node.level + (node.module or ""), _packages[file])]
    except (ImportError, ValueError):
        return []


def _own_files(node: ast.Import | ast.ImportFrom, file: str) -> list[str]:
    names = _modules(node, file)
    names += [f"{names[0]}.{alias.name}" for alias in node.names] if isinstance(node, ast.ImportFrom) and names else []
    files = []
    for name in dict.fromkeys(n.rsplit(".", cut)[0] for n in names for cut in range(n.count("."), -1, -1)):
        spec = locate(name)
        if isinstance(spec, ModuleSpec) and spec.origin and spec.origin.endswith(".py") and sources.is_own(spec.origin):
            _packages.setdefault(spec.origin, name if spec.submodule_search_locations else name.rpartition(".")[0])
            files.append(spec.origin)
    return files


def surely_run(entry: str) -> tuple[set[ast.stmt], list[str]]:
    """The statements, and the files, that the job will certainly run."""
    flow, files, started = Flow(), [entry], 0
    while started < len(files):
        for file in files[started:]:
            if file in sources.trees():
                flow.module(file, is_main=file == entry)
        started = len(files)
        for file in [file for file in files if file in sources.trees()]:
            sure = (one for node in sources.imports_of(file) if node in flow.sure for one in _own_files(node, file))
            files += [one for one in dict.fromkeys(sure) if one not in files and one in _order]
    return flow.sure, files


def check(entry: str, has_loaded: bool) -> None:
    """`has_loaded` says that the program's top level has run, so that `sys.path` is as its functions will find it."""
    sure, files = surely_run(entry)
    is_clear = not sources.mentions(rf"(?<=^[ \t]).*(?:{_MEDDLES})" if has_loaded else _MEDDLES)
    for file in _order:
        tree = sources.parsed(file)
        if isinstance(tree, SyntaxError):
            code, message, where = failures.describe(tree)
            is_sure = file == entry or (file in files and is_clear)
            report.found("error" if is_sure else "warning", code, message, **{**where, "file": file})
            continue
        for node in sources.imports_of(file):
            if not (lack := _lack(node, file)):
                continue
            message, where = lack[0], {**lack[1], "file": file, "line": node.lineno}
            if node in sure and is_clear:
                report.found("error", "missing-import", message, **where)
            elif not sources.is_installed(file):
                holders = sources.around(file, node.lineno)
                is_loud = (
                    is_clear
                    and file in files
                    and _is_at_top(tree, node)
                    and any(isinstance(one, ast.Try) for one in holders)
                )
                why = "the program may do without it" if is_clear else "the program changes where Python looks"
                report.found("note" if is_loud else "detail", "missing-import", f"{message}; {why}", **where)


def _is_at_top(tree: ast.Module, node: ast.stmt) -> bool:
    functions = (one for one in tree.body if isinstance(one, (ast.FunctionDef, ast.ClassDef)))
    return not any(one.lineno <= node.lineno <= (one.end_lineno or 0) for one in functions)


def _lack(node: ast.Import | ast.ImportFrom, file: str) -> tuple[str, dict[str, object]] | None:
    for name in _modules(node, file):
        spec = locate(name)
        if isinstance(spec, str):
            if spec:
                return failures.no_module(spec), {"module": spec}
        elif isinstance(node, ast.ImportFrom) and spec.origin in sources.trees():
            text = sources.texts[spec.origin].decode(errors="replace")
            if re.search(r"import \*|__getattr__|globals\(\)|vars\(\)|locals\(\)|setattr|\bexec\(|sys\.modules", text):
                continue
            words = set(re.findall(r"\w+", text)) | set(dir(sys.modules.get(name))) | {"*", "__file__", "__path__"}
            for alias in (alias for alias in node.names if alias.name not in words):
                if isinstance(locate(f"{name}.{alias.name}"), str) and not sources.mentions(rf"\.{alias.name} *=[^=]"):
                    defined = re.findall(r"(?m)^(?:def |class )?(\w+)", text)
                    return f"the module `{name}` has no `{alias.name}`", {"word": alias.name, "choices": defined}
    return None


def try_libraries(entry: str) -> None:
    """Imports the installed packages that a script with no guard starts with. Nothing of the project's runs."""
    if sources.mentions(_MEDDLES) or entry not in sources.trees():
        return
    sure, files = surely_run(entry)
    text = sources.texts[entry]
    last = text[: max(0, text.find(b".parse_args("))].count(b"\n") or len(text)  # where `--help` would end
    for file in files[:1] if last < len(text) else files:
        for node in sources.imports_of(file) if file in sources.trees() else ():
            tops = [locate(name.split(".")[0]) for name in _modules(node, file)]
            is_installed = all(
                isinstance(top, ModuleSpec) and top.origin and not sources.is_own(top.origin) for top in tops
            )
            if node not in sure or not (tops and is_installed) or (file == entry and node.lineno > last):
                continue
            try:
                exec(compile(ast.Module([node], []), file, "exec", dont_inherit=True), {"__name__": "__main__"})
            except BaseException as error:
                files_run = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
                may_prepare = "library" in map(sources.kind_of, files_run) and sources.mentions("environ|dotenv")
                failures.report_failure(error, "the script may prepare for this import" if may_prepare else "")


def modules_in(package: object) -> list[str]:
    """For near matches."""
    folders = filter(os.path.isdir, getattr(package, "__path__", ()))
    return [name.split(".")[0] for folder in folders for name in os.listdir(folder)]
