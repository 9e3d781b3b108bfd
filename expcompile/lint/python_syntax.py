"""Syntax errors in the program and the project's modules, found by compiling them. Nothing is run."""

import ast
import os
import re
import shutil
import sys
import warnings
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from expcompile.errors import Location, Problem
from expcompile.lint.given_values import from_here, given_values, known_variables
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.resolve.program import modules_of
from expcompile.source.modules import Module, module_file, read_module
from expcompile.yaml.words import expanded

# What Python has learnt since 3.10: type parameters, `except*`, f- and t-strings, unpacking in new places, `lazy`.
_NEWER = re.compile(
    r"""^\s*(type \w+\W|(async def|def|class) \w+\[|except(\s*\*|.*,)|lazy )|\b[rR]?[fFtT][rR]?['"]|[\[{,] ?\*"""
)


def syntax_errors(
    plan: Plan, launch_plan: LaunchPlan, with_modules: bool, seen: set[tuple[Path, int | None]], notes: list[str]
) -> Iterator[Problem]:
    """An error needs a job that surely reads the file, with a Python that surely refuses it too."""
    config, ours = launch_plan.config, sys.version_info.minor
    theirs = _python_minor(launch_plan)
    modules = modules_of(config.program, config.settings.launch.command)
    for module in chain(modules, _targets(plan, launch_plan)) if with_modules else islice(modules, 1):
        if (module.path, theirs) in seen or module.path.suffix != ".py":
            continue
        seen.add((module.path, theirs))
        if not (error := _error(module.path)):
            continue
        line = error.lineno or 1
        lines = module.text.splitlines() or [""]
        at = Location(from_here(str(module.path)), line, max(error.offset or 0, 0), lines[min(line, len(lines)) - 1])
        is_refused = (theirs and theirs <= ours) or isinstance(error, IndentationError)
        if not is_refused and _NEWER.search(at.source):
            notes.append(f"Python 3.{ours} cannot read {at.file}:{line}; the job's Python may be newer")
            continue
        is_read = module.path in _surely_imported(launch_plan)
        fix = "Correct it." if is_read else "The job fails if it imports this file."
        fix += "" if is_refused else f" It was read with Python 3.{ours}, and the job's may be newer."
        message = f"{type(error).__name__}: {error.msg}"
        yield Problem("python-syntax", message, at, fix, "error" if is_refused and is_read else "warning")


def _targets(plan: Plan, launch_plan: LaunchPlan) -> Iterator[Module]:
    """The project's modules that the config names."""
    program = launch_plan.config.program
    workdir = Path(expanded(program.workdir))
    roots = [workdir, workdir / "src", *([program.app.source.parent] if program.app.source else [])]
    for given in given_values(plan, launch_plan, lambda key: key.endswith(("_target_", "class_path"))):
        if (name := given.text.rpartition(".")[0]) and all(map(str.isidentifier, name.split("."))):
            yield from filter(None, [read_module(module_file(name, workdir, roots))])


def _error(path: Path) -> SyntaxError | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
    except SyntaxError as error:
        return error
    except (OSError, ValueError, RecursionError, MemoryError):
        pass
    return None


def _python_minor(launch_plan: LaunchPlan) -> int | None:
    """The N of the job's Python 3.N, where the interpreter's real name shows it."""
    launch, set_up = launch_plan.config.settings.launch, launch_plan.environment.set_up
    known, workdir = known_variables(launch_plan), expanded(launch_plan.config.program.workdir)
    python, path = expanded(launch.python, known), known.get("PATH")
    if launch_plan.container or launch.prefix or launch.wrapper or launch.command:
        return None
    if set_up and "/" not in python:
        if set_up[-1].kind not in ("venv", "conda") or "PATH" in launch_plan.config.settings.env.vars:
            return None
        path = os.path.join(expanded(set_up[-1].value, known), "bin")
    found = shutil.which(os.path.join(workdir, python) if "/" in python else python, path=path)
    version = re.search(r"/python3\.([7-9]|\d\d)$", os.path.realpath(found)) if found else None
    return int(version[1]) if version else None


def _surely_imported(launch_plan: LaunchPlan) -> list[Path]:
    """The program, and what its unconditional imports find first on `sys.path`."""
    program = launch_plan.config.program
    if not (entry := program.app.source):
        return []
    root, found = entry.parent if program.script else Path(expanded(program.workdir)), [entry]
    for path in found:  # which grows
        if (module := read_module(path)) and "sys.path" not in module.text:
            files = (module_file(name, path, [root]) for name in _top_level_imports(module))
            found += [file for file in dict.fromkeys(files) if file and file not in found]
    return found


def _top_level_imports(module: Module) -> Iterator[str]:
    """With the packages above each, which are imported first."""
    for node in module.statements:
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            names = ["." * node.level + ".".join(filter(None, (node.module, alias.name))) for alias in node.names]
        for name in (name for name in names if name.partition(".")[0] not in sys.stdlib_module_names):
            yield from (name[: part.end()] for part in re.finditer(r"\w+", name))
