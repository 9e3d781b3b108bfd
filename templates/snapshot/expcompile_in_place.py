"""Part of a snapshot by expcompile: a module comes from the copy, but its file name is the project's.

Programs mix paths from `__file__` with relative ones, and both must reach the same files. Caches such as joblib's are
kept by a function's file name. The preloaded library gives any such path the copy of a file that has changed. Only
`sys.argv[0]` stays in the copy, where MLflow looks for the commit.
"""

import _imp
import os
import sys
from importlib.machinery import FileFinder, SourceFileLoader

from expcompile_links import COPY, REAL_COPY

_GIT_QUESTIONS = r"rev-parse(?! --(show|git))|describe|log|show|status|diff|branch --show-current|remote (-v|get-url)"


def _in_project(path):
    """What a path in the copy stands for. Any other is left as it is."""
    for copy in (COPY, REAL_COPY):
        if isinstance(path, str) and path.startswith(copy + "/") and os.path.exists(path[len(copy) :]):
            return path[len(copy) :]
    return path


def in_project(path):
    """Not through a link that has been pointed elsewhere since."""
    real = _in_project(path)
    is_same = real != path and os.path.realpath(path).replace(REAL_COPY, "", 1) == os.path.realpath(real)
    return real if is_same else path


def _in_copy(folder):
    is_named = isinstance(folder, (str, os.PathLike)) and os.path.isabs(folder)
    copy = is_named and REAL_COPY + os.path.realpath(folder)
    return copy if copy and os.path.isdir(copy) else folder


def _ask_git_in_copy(subprocess):
    """A program that records its commit with `cwd=dirname(__file__)` or `git -C` means the one that was submitted."""

    def start(self, args, *more, original=subprocess.Popen.__init__, **options):
        is_list = isinstance(args, (list, tuple))
        text = " ".join(map(str, args)) if is_list else str(args)
        if text.startswith("git "):
            import re

            if re.fullmatch(rf"(git (-C \S+ )?({_GIT_QUESTIONS})[^;&|<>`$\n]*(; *|$))+", text):
                if is_list and args[1:] and args[1] == "-C":
                    args = [*args[:2], _in_copy(args[2]), *args[3:]]
                if "cwd" in options:
                    options["cwd"] = _in_copy(options["cwd"])
        original(self, args, *more, **options)

    start.__wrapped__, subprocess.Popen.__init__ = subprocess.Popen.__init__, start


def _compose_from_copy(hydra):
    """Or an optional config that was added since would be found."""

    def start(self, provider, path, original=hydra.FileConfigSource.__init__):
        original(self, provider, path)
        if provider == "main":
            self.path = _in_copy(self.path)

    hydra.FileConfigSource.__init__ = start


def _keep_program_name(runpy):
    """For `python -m`."""

    def run_code(code, names, initial=None, name=None, spec=None, *more, original=runpy._run_code, **options):
        if spec and sys.argv[:1] == [spec.origin]:
            sys.argv[0] = getattr(spec.loader, "path", spec.origin)
        return original(code, names, initial, name, spec, *more, **options)

    runpy._run_code = run_code


_AFTER_IMPORT = {"subprocess": _ask_git_in_copy, "hydra._internal.core_plugins.file_config_source": _compose_from_copy}


def _find_spec(self, fullname, target=None, original=FileFinder.find_spec):
    """Only the loader keeps the copy's path."""
    spec = original(self, fullname, target)
    if spec and (spec.loader is None or isinstance(spec.loader, SourceFileLoader)):
        spec.origin = _in_project(spec.origin)
        if spec.submodule_search_locations:
            spec.submodule_search_locations = list(map(in_project, spec.submodule_search_locations))
    return spec


def _get_code(self, fullname, original=SourceFileLoader.get_code):
    code = original(self, fullname)
    _imp._fix_co_filename(code, _in_project(code.co_filename))
    return code


def _exec_module(self, module, original=SourceFileLoader.exec_module):
    original(self, module)
    if module.__name__ in _AFTER_IMPORT:
        try:  # noqa: SIM105 (contextlib is slow to import)
            _AFTER_IMPORT[module.__name__](module)
        except AttributeError:  # another release, or a module of the user's with that name
            pass


FileFinder.find_spec, SourceFileLoader.get_code, SourceFileLoader.exec_module = _find_spec, _get_code, _exec_module
if "subprocess" in sys.modules:
    _ask_git_in_copy(sys.modules["subprocess"])
if getattr(sys, "argv", [])[:1] == ["-m"]:
    _keep_program_name(__import__("runpy"))
