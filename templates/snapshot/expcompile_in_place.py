"""Part of a snapshot by expcompile: a module comes from the copy, but its `__file__` lies in the project.

Programs mix paths from `__file__` with relative ones, and both must reach the same files. The preloaded library gives
either the copy of a file that has changed. `sys.argv[0]` stays in the copy, where MLflow looks for the commit. So does
the file name in the main program's code, from which Hydra finds its configs.
"""

import _imp
import os
import sys
from importlib.machinery import FileFinder, SourceFileLoader

from expcompile_links import COPY, REAL_COPY

_GIT_QUESTIONS = r"rev-parse(?! --(show|git))|describe|log|show|status|diff|branch --show-current|remote (-v|get-url)"
_main_files = set()


def _in_project(path):
    """What a path in the copy stands for, or None."""
    for copy in (COPY, REAL_COPY):
        if isinstance(path, str) and path.startswith(copy + "/") and os.path.exists(path[len(copy) :]):
            return path[len(copy) :]
    return None


def _tell_inspect():
    """`inspect.getmodule` finds a frame's module by its file."""
    getattr(sys.modules.get("inspect"), "modulesbyfile", {}).update(dict.fromkeys(_main_files, "__main__"))


def _ask_git_in_copy(subprocess):
    """A program that records its commit with `cwd=dirname(__file__)` or `git -C` means the one that was submitted."""
    original = subprocess.Popen.__init__

    def in_copy(folder):
        is_copied = isinstance(folder, (str, os.PathLike)) and os.path.isabs(folder)
        copy = is_copied and REAL_COPY + os.path.realpath(folder)
        return copy if copy and os.path.isdir(copy) else folder

    def start(self, args, *more, **options):
        is_list = isinstance(args, (list, tuple))
        text = " ".join(map(str, args)) if is_list else str(args)
        if text.startswith("git "):
            import re

            if re.fullmatch(rf"(git (-C \S+ )?({_GIT_QUESTIONS})[^;&|<>`$\n]*(; *|$))+", text):
                args = [*args[:2], in_copy(args[2]), *args[3:]] if is_list and args[1:] and args[1] == "-C" else args
                options.update({"cwd": in_copy(options["cwd"])} if "cwd" in options else {})
        original(self, args, *more, **options)

    start.__wrapped__, subprocess.Popen.__init__ = original, start


def _as_main(path):
    real = _in_project(path)
    if real:
        _main_files.add(os.path.abspath(path))
        _tell_inspect()
    return real


def _package_folder(path):
    """Not through a link that has been pointed elsewhere since."""
    real = _in_project(path)
    return real if real and os.path.realpath(path).replace(REAL_COPY, "", 1) == os.path.realpath(real) else path


def _find_spec(self, fullname, target=None, original=FileFinder.find_spec):
    """Only the loader keeps the copy's path."""
    spec = original(self, fullname, target)
    if spec and (spec.loader is None or isinstance(spec.loader, SourceFileLoader)):
        spec.origin = _in_project(spec.origin) or spec.origin
        if spec.submodule_search_locations:
            spec.submodule_search_locations = list(map(_package_folder, spec.submodule_search_locations))
    return spec


def _exec_module(self, module, original=SourceFileLoader.exec_module):
    self.in_project = _in_project(getattr(self, "path", None))
    original(self, module)
    if module.__name__ == "inspect":
        _tell_inspect()
    elif module.__name__ == "subprocess" and hasattr(module, "Popen"):
        _ask_git_in_copy(module)


def _get_code(self, fullname, original=SourceFileLoader.get_code):
    code = original(self, fullname)
    if getattr(self, "in_project", None):
        _imp._fix_co_filename(code, self.in_project)
    return code


FileFinder.find_spec = _find_spec
SourceFileLoader.exec_module, SourceFileLoader.get_code = _exec_module, _get_code
if "subprocess" in sys.modules:
    _ask_git_in_copy(sys.modules["subprocess"])
_program = getattr(sys, "argv", [""])[0]
if _program in ("-m", "-c"):  # the latter starts the workers of multiprocessing
    import runpy

    def _run_code(code, names, initial=None, name=None, spec=None, *args, original=runpy._run_code, **options):
        if spec and sys.argv[:1] == [spec.origin] and _as_main(code.co_filename):
            sys.argv[0] = code.co_filename
        return original(code, names, initial, name, spec, *args, **options)

    runpy._run_code = _run_code
elif _program.endswith(".py") and _as_main(_program):  # Python leaves a `__file__` that is set already
    vars(sys.modules["__main__"]).update(__file__=_in_project(_program), __cached__=None)
