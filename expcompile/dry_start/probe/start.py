"""Starting the program as Python would, as far as its parser or its Hydra config."""

from __future__ import annotations
import __future__

import ast
import contextlib
import gc
import importlib.util
import json
import os
import re
import signal
import sys
import types
from typing import Any

from . import cases, failures, flags, hydra_app, imports, leash, parsers, report, rules, sources
from .written_parser import written_parser

_PARSES = r"\bparse_(known_)?args|ArgumentParser|LightningCLI|\b(import|from) +(click|typer|tyro|jsonargparse|hydra)"
_SURELY_PARSES = rb"hydra\.main|LightningCLI\(|ArgumentParser\(|tyro\.cli|typer\.|@click\."
_PARSER_PACKAGES = r"/(click|typer|tyro|jsonargparse|hydra)/"
_GIVES_A_PARSER = r"(^|\.)((get|parse|build|create|make)_\w*(args|arguments)|\w*parser)$"


class Program:
    def __init__(self, request: dict[str, Any]) -> None:
        self.request, self.file, self.package = request, "", ""
        self.has_loaded = self.is_read_only = self.is_ending = False

    def start(self) -> None:
        request = self.request
        script, arguments = sys.argv[2], cases.everything[0].enter()
        sys.argv = [script or "-m", *arguments]
        for name in request["launcher_modules"]:
            if not importlib.util.find_spec(name):
                report.found("error", "missing-program", f"{sys.executable} has no `{name}`, which is the launcher")
        main = types.ModuleType("__main__")
        if name := request["module"]:
            spec = self._find(name)
            self.file, self.package = spec.origin, spec.parent
            main.__spec__, main.__package__, main.__loader__ = spec, spec.parent, spec.loader
        else:
            self.file = os.path.abspath(script)
        if not os.path.isfile(self.file) or self.file.endswith((".pyc", ".pyz", ".zip")):
            self.file = ""
            return
        if not sources.is_own(self.file):
            sources.adopt(self.file)
        main.__file__, sys.modules["__main__"] = self.file, main
        sys.argv[0] = script or self.file
        sys.orig_argv = [sys.executable, *(["-m", name] if name else sys.argv[:1]), *arguments]
        tree = sources.parsed(self.file)
        if isinstance(tree, ast.Module) and (guards := self._guards(tree)):
            self._run(tree, guards, vars(main))
        else:
            imports.read(self.file, self.package)
            imports.try_libraries(self.file)
            self.is_read_only = True

    def _find(self, name: str) -> Any:
        spec = imports.locate(name)
        if not isinstance(spec, str) and spec.submodule_search_locations is not None:
            name += ".__main__"
        if getattr(top := imports.locate(name.split(".")[0]), "origin", None) and not sources.is_own(top.origin):  # type: ignore[union-attr]
            sources.adopt(top.origin)  # type: ignore[union-attr, arg-type]
        with contextlib.suppress(ValueError):
            if top != name.split(".")[0] and (found := importlib.util.find_spec(name)):
                return found
        report.found("error", "missing-program", f"{sys.executable} cannot find the module {name}", module=name)
        raise SystemExit

    def _guards(self, tree: ast.Module) -> list[ast.stmt]:
        """`check --app` also starts a Hydra app that ends with a bare call of its main function."""
        if guards := [node for node in tree.body if sources.is_guard(node)]:
            return guards
        functions = (node for node in tree.body if isinstance(node, ast.FunctionDef))
        mains = [
            f.name
            for f in functions
            for d in f.decorator_list
            if sources.name_of(getattr(d, "func", d)) == "hydra.main"
        ]
        calls = (node for node in tree.body if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call))
        return [node for node in calls if self.request["is_asked"] and sources.name_of(node.value.func) in mains]  # type: ignore[attr-defined]

    def _run(self, tree: ast.Module, guards: list[ast.stmt], names: dict[str, Any]) -> None:
        futures = (node for node in tree.body if getattr(node, "module", "") == "__future__")
        features = sum({getattr(__future__, alias.name).compiler_flag for node in futures for alias in node.names})  # type: ignore[attr-defined]
        names["__doc__"] = ast.get_docstring(tree, clean=False)
        for node in tree.body:
            if node is guards[-1]:
                self.has_loaded = True
                self._read_behind(tree, node, names)
                if not sources.mentions(_PARSES):
                    report.found("detail", "dry-start", "the program shows no parser that a dry start can ask")
                    return
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                continue  # alone, it would become the docstring
            code = compile(ast.Module([node], []), self.file, "exec", features, dont_inherit=True)
            with leash.holding("guarded" if self.has_loaded or node in guards else "loading"):
                exec(code, names)

    def _read_behind(self, tree: ast.Module, guard: ast.stmt, names: dict[str, Any]) -> None:
        """A script may only call the main function of an installed package, or get its parser from one."""
        starts = {name for name in _calls(guard) if re.search("main|cli(?!p|ent)", name.rpartition(".")[2])}
        for name in starts | {name for name in _calls(tree) if re.search(_GIVES_A_PARSER, name)}:
            first, *inner = name.split(".")
            function = names.get(first)
            for part in inner:
                function = vars(function).get(part) if isinstance(function, types.ModuleType) else None
            function = getattr(function, "callback", function)  # which a click command holds
            module = sys.modules.get(function.__module__) if isinstance(function, types.FunctionType) else None
            file = getattr(module, "__file__", None)
            if not file or sources.kind_of(file) != "library" or re.search(_PARSER_PACKAGES, file):
                continue
            with open(file, "rb") as source:
                if name in starts or re.search(_SURELY_PARSES, source.read()):
                    sources.adopt(file)
                    imports.read(file, getattr(module, "__package__", ""))
        imports.read(self.file, self.package)

    def stop(self, reason: str, frame: types.FrameType | None) -> None:
        place = {"file": frame.f_code.co_filename, "line": frame.f_lineno} if frame else {}
        self.finish(f"the dry start stopped where the program {reason}", place)

    def finish(self, early: str = "", place: dict[str, Any] | None = None) -> None:
        """Never returns."""
        leash.release()
        if self.is_ending:
            return
        self.is_ending = True
        try:
            is_composing = flags.is_busy
            if self.file:
                self._read()
            if early:
                has_more = is_composing or not (cases.rules or (self.has_loaded and len(sys.argv) < 2))
                report.found(
                    "note" if has_more else "detail",
                    "dry-start",
                    f"{early}, so what follows is unchecked",
                    **place or {},
                )
            report.send("end", **self._basis(is_whole=not (early and is_composing)))
        except BaseException as error:
            report.found("note", "dry-start", f"the dry start could not go on: {report.summary(error)}")
        finally:
            os._exit(0)

    def _read(self) -> None:
        imports.read(self.file, self.package)
        imports.check(self.file, self.has_loaded)
        is_unasked = not cases.rules and self.file in sources.trees() and not flags.is_busy
        if is_unasked and (parser := written_parser(self.file, imports.surely_run(self.file)[0])):
            sys.argv[1:] = cases.everything[0].enter()
            flags.check(parsers.of_argparse(parser), None)
        if self.is_read_only:
            is_unchecked = not cases.rules and sys.argv[1:] and re.search(_SURELY_PARSES, sources.texts[self.file])
            but = "; its arguments were not checked" if is_unchecked else ""
            message = f"{os.path.basename(self.file)} has no `__main__` guard, so it was read, not run{but}"
            report.found("note" if is_unchecked else "detail", "dry-start", message)

    def _basis(self, is_whole: bool) -> dict[str, Any]:
        """What the verdict rests on, and which other values it holds for."""
        modules = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
        named = {*(module.get("__file__") for module in modules), *leash.opened, *sources.texts, sys.executable}
        files = {file for file in named if isinstance(file, str) and file.startswith("/") and not file.endswith(".pyc")}
        files |= {os.path.join(sys.prefix, "pyvenv.cfg"), os.path.realpath(sys.executable)}
        unit = os.environ["EXPCOMPILE_UNIT_DIR"]
        inert = {} if any(file.startswith(unit) for file in files) else {rules.CONTENT: rules.ANYTHING}
        if not cases.rules and is_whole and not sources.mentions(r"\bargv\b"):
            inert[rules.ALL] = rules.ANYTHING
        own = sorted(filter(sources.is_own, files))
        searched = {*map(os.path.abspath, sys.path), *sys.path_importer_cache, *map(os.path.dirname, own)}
        scratch, standard = os.environ["EXPCOMPILE_SCRATCH"], os.path.dirname(os.__file__)
        site: Any = sys.modules.get("site")
        loaded = files & {*(module.get("__file__") for module in modules), *sources.texts}
        outside = (file for file in loaded if not (sources.is_installed(file) or file.startswith((scratch, standard))))
        return {
            "files": sorted(files),
            "sources": list(sources.texts),
            "modules": sorted(file for file in outside if file.endswith(".py")),
            "path": [*map(os.path.abspath, sys.path), *filter(None, [getattr(site, "USER_SITE", None)])],
            "searched": sorted(
                folder
                for folder in searched
                if sources.kind_of(folder + "/") != "standard" and not sources.is_installed(folder + "/")
            ),
            "sought": sorted(leash.sought | imports.sought),
            "listed": sorted(folder for folder in leash.listed if sources.is_own(folder + "/")),
            "config_folders": sorted(set(hydra_app.config_folders)),
            "rules": {
                case.number: {**inert, **cases.rules.get(case.number, {})}
                for case in cases.everything
                if case.like == case.number
            },
            "left": sorted(cases.left),
        }


def main(preloaded: set[str]) -> None:
    """`sys.argv` has the scratch folder and the script. `preloaded` has the modules that Python itself imported."""
    scratch = sys.argv[1]
    gc.set_threshold(200_000)  # imports make little garbage, and looking for it took a tenth of their time
    report.open_channel()
    with open(os.path.join(scratch, "request.json"), encoding="utf-8") as file:
        request = json.load(file)
    signal.alarm(request["seconds"])  # in case expcompile is killed first
    cases.everything += (cases.Case(one["number"], request["launches"][one["launch"]], one) for one in request["cases"])
    first = os.getcwd() if request["module"] else os.path.dirname(os.path.realpath(sys.argv[2]))
    sys.path[:1] = [] if getattr(sys.flags, "safe_path", False) else [first]
    for name in set(sys.modules) - preloaded:  # the project may have its own module of such a name
        if any(os.path.exists(os.path.join(first, name.split(".")[0] + end)) for end in (".py", "/__init__.py")):
            del sys.modules[name]
    sources.roots += (os.path.join(os.path.realpath(root), "") for root in _roots(first) if root != "/")
    os.mkdir(temporary := os.path.join(scratch, f"tmp{os.getpid()}"))
    os.environ["TMPDIR"] = temporary
    program = Program(request)
    leash.stop, flags.finish = program.stop, program.finish
    parsers.install()
    hydra_app.install()
    leash.fasten(scratch)
    try:
        program.start()
    except SystemExit as ending:
        if ending.code and not cases.rules:
            code, message, where = failures.describe(ending)
            report.found("note", code, f"the program ended before it read its arguments: {message}", **where)
    except BaseException as error:
        leash.release()
        failures.report_failure(error, level="detail" if cases.rules else "note")
    program.finish()


def _calls(code: ast.AST) -> set[str]:
    return {sources.name_of(node.func) for node in ast.walk(code) if isinstance(node, ast.Call)}


def _roots(first: str) -> list[str]:
    """The working folder and the script's, with the package or repository that holds that."""
    roots, folder = [os.getcwd(), first], first
    while folder != "/":
        is_package = os.path.isfile(os.path.join(folder, "__init__.py"))
        if os.path.exists(os.path.join(folder, ".git")) and folder != os.path.expanduser("~"):
            return [*roots, folder]
        folder = os.path.dirname(folder)
        roots += [folder] if is_package else []
    return roots
