"""Part of a snapshot by expcompile: Python reads the project's code and configs as they were submitted.

A job runs in the real working folder, so that its output lands there. This file sends imports to the copy however
the project got onto `sys.path`. Where the preloaded library is missing, it does the same for any read of a config
that has been edited since. It runs under the job's Python, which may be older than expcompile's, and does as little
as it can at start-up.
"""

import builtins
import io
import os
import sys
from importlib.machinery import ExtensionFileLoader, FileFinder, PathFinder, SourceFileLoader

import expcompile_stacks  # noqa: F401
from expcompile_commands import guard_commands
from expcompile_links import COPY, REAL_COPY, is_link, stand_in
from expcompile_metrics import note_opened, watch_mlflow
from expcompile_outside import HAS_LIBRARY, note_generated, refuse_if_edited, time_of
from expcompile_packages import note_packages
from expcompile_training import before_open, before_rename, watch_training

_HERE = COPY + "/.expcompile"
_WRITTEN = _HERE + "/written"
_open, _replace = io.open, os.replace.__wrapped__
_said, _noted = set(), set()
# No script outlives an executor's function to fetch output from the copy, so there `__file__` stays in the project.
_IS_IN_PLACE = os.path.normpath(os.environ.get("EXPCOMPILE_FUNCTION_CODE", "")) == COPY
# The library lets code from the copy go by the project's file names. What a rehearsal writes must stay in the copy.
_KEEPS_NAMES = HAS_LIBRARY and not os.environ.get("EXPCOMPILE_REHEARSAL")
_COMPILED = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".pxd", ".rs")


def _bytes(path):
    try:
        with _open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


def _lines(path):
    return set(os.fsdecode(_bytes(path) or b"").split("\n"))


_CONTENTS, _FOLDERS = _lines(_HERE + "/contents"), _lines(_HERE + "/folders")
_ENDINGS = tuple({".py", ".json", ".yaml", ".yml"} | {p[p.rfind(".") :] for p in _CONTENTS if "." in p[-10:]})


def _copied(path):
    """The real path of a file that the snapshot holds a copy of, or None."""
    real = os.path.realpath(path)
    return real if real in _CONTENTS and os.path.isfile(COPY + real) and not is_link(COPY + real) else None


def _written():
    """The files that jobs have written since the copy was made. They are output, whatever they are called."""
    return set(os.fsdecode((_bytes(_WRITTEN) or b"")[int(_bytes(_HERE + "/offset") or 0) :]).split("\n"))


def _is_new(real):
    return os.path.dirname(real) in _FOLDERS and not os.path.lexists(COPY + real)


def _note_written(path):
    real, draft = os.path.realpath(path), "." + os.urandom(4).hex()
    note_generated(real)
    if HAS_LIBRARY:  # which does the rest
        return
    if real.startswith(REAL_COPY + "/") and os.path.isfile(real) and os.stat(real).st_nlink > 1:
        import shutil

        _replace(shutil.copy(real, real + draft), real)  # other runs share that file
    elif real not in _noted and (real in _CONTENTS or _is_new(real)):
        _noted.add(real)
        try:
            with _open(_WRITTEN, "ab") as file:
                file.write(os.fsencode(real) + b"\n")
            os.symlink(real, COPY + real + draft)
            _replace(COPY + real + draft, COPY + real)
        except OSError:
            pass


def _as_submitted(path):
    real = _copied(path)
    if real is None or _bytes(real) == _bytes(COPY + real) or real in _written():
        return path
    if real not in _said:
        _said.add(real)
        print("expcompile:", real, "has changed; reading it as it was submitted", file=sys.stderr)
    return COPY + real


def _name(file):
    name = os.fspath(file) if isinstance(file, os.PathLike) else file
    return name if isinstance(name, str) and name.endswith(_ENDINGS) and "/site-packages/" not in name else None


def _open_as_submitted(original, file, mode="r", *args, **options):
    name = _name(file)
    if name and isinstance(mode, str) and not options.get("opener"):
        if mode.strip("rbtU"):
            _note_written(name)
        elif not HAS_LIBRARY and _as_submitted(name) is not name:
            file = COPY + os.path.realpath(name)
    before_open(file, mode)
    opened = original(file, mode, *args, **options)
    if isinstance(mode, str) and mode.strip("rbtU"):
        note_opened(file, mode)
    return opened


def _rename_and_note(original, src, dst, **options):
    if not options:
        before_rename(src, dst)
    original(src, dst, **options)
    if _name(dst) and not options:
        _note_written(dst)
    if not options:
        note_opened(dst, "w")


def _find_in_copy(entry):
    real = entry if "/site-packages/" in entry else os.path.realpath(entry)
    if real in _FOLDERS:
        return PathFinder._path_hooks(COPY + real)
    raise ImportError


class _MadeByTheJob:
    """The last place to look for a module: a folder that has come since the task began, as from `git clone`."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        for entry in sys.path if path is None else path:
            if not isinstance(entry, str) or "-packages" in entry or entry.startswith(sys.base_prefix + "/lib"):
                continue
            try:
                folder = os.path.realpath(entry).replace(REAL_COPY, "", 1)
            except (OSError, ValueError):  # the working folder is gone
                continue
            real = f"{folder}/{name.rpartition('.')[2]}"
            if _is_new(real) and os.path.isdir(real) and os.path.getctime(real) >= time_of(_HERE + "/started"):
                return FileFinder(folder, (SourceFileLoader, [".py"])).find_spec(name)
        return None


def _load_from_copy(self, fullname, path, original=SourceFileLoader.__init__):
    """For editable installs that bring a finder of their own, and for modules that are loaded by their path."""
    real = _name(path) and _copied(path)
    self.submitted = COPY + real if real and real not in _written() else None
    original(self, fullname, path)
    watch_training(fullname, self)
    if fullname == "mlflow.tracking.client":
        watch_mlflow(self)


def _get_code(self, fullname, original=SourceFileLoader.get_code):
    submitted = getattr(self, "submitted", None)
    if not submitted:
        refuse_if_edited(fullname, os.fspath(self.path))
        return original(self, fullname)
    loader = object.__new__(type(self))  # a subclass may change the code, as those of typeguard and jaxtyping do
    vars(loader).update(vars(self), name=fullname, path=submitted)
    return original(loader, fullname)


def _create_extension(self, spec, original=ExtensionFileLoader.create_module):
    """One that has no copy, and was built from later sources, stops the job."""
    real = _in_snapshot(self.path)
    built = real and os.path.getmtime(real)
    is_new = built and built > os.path.getmtime(_HERE + "/began")
    if is_new and not (HAS_LIBRARY and real in _lines(_HERE + "/programs") | _written()):
        for path in sorted(path for path in _CONTENTS if path.endswith(_COMPILED)):
            now = _bytes(path)
            # The library shows the copy in place of an edited file.
            is_edited = now is not None and (now != _bytes(COPY + path) or os.path.samefile(path, COPY + path))
            is_edited = is_edited and b"generated" not in now[:200].lower()
            if is_edited and os.path.getmtime(path) <= built and path not in _written():
                said = f"expcompile: {real} was built after {path} changed, so it is not the code that was submitted."
                sys.exit(said + " `expcompile retry` runs all code as it is now.")
    return original(self, spec)


def _in_snapshot(path):
    """The real path of a file that lies in one of the snapshot's folders, or None."""
    real = None if "/site-packages/" in path else os.path.realpath(path)
    return real if real and os.path.dirname(real) in _FOLDERS else None


def _restart_as(program):
    arguments = sys.argv
    words = [os.fsdecode(word) for word in (_bytes("/proc/self/cmdline") or b"").split(b"\0")[:-1]]
    if words[-len(arguments) :] == arguments and len(words) > len(arguments):
        options = words[1 : -len(arguments)] if words[0] == getattr(sys, "orig_argv", words)[0] else []
        os.execv(sys.executable, [sys.executable, *options, program, *arguments[1:]])


def _place_program(program):
    """The job's command names the copy, and a shell script the project's file."""
    real = _copied(program)
    if not real and program.endswith(".py"):
        refuse_if_edited("__main__", program)
    is_submitted = real and real not in _written()
    if not _KEEPS_NAMES:
        if is_submitted:
            _restart_as(COPY + real)
        return
    from expcompile_in_place import in_project

    if in_project(program) != program:
        _restart_as(in_project(program))
    elif is_submitted:
        named = os.path.join(os.path.realpath(os.path.dirname(program)), os.path.basename(program))
        sys.argv[0] = COPY + (named if os.path.lexists(COPY + named) else real)


def _run_the_hidden_sitecustomize():
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if not entry.endswith("/.expcompile")])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules["_expcompile_snapshot"] = sys.modules[__name__]
        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


SourceFileLoader.__init__, SourceFileLoader.get_code = _load_from_copy, _get_code
if not _IS_IN_PLACE:
    _place_program((getattr(sys, "argv", None) or [""])[0])
    note_packages()
    # Packages that `--on` sent come before those that the host has installed, whatever became of PYTHONPATH.
    _at = next((n for n, entry in enumerate(sys.path) if entry.endswith("-packages")), len(sys.path))
    sys.path[_at:_at] = sorted(_lines(_HERE + "/imports") - {"", *sys.path[:_at]})
    sys.path_hooks.insert(0, _find_in_copy)
    sys.path_importer_cache.clear()
    sys.meta_path.append(_MadeByTheJob)
if not HAS_LIBRARY:
    guard_commands((_CONTENTS - _FOLDERS - set(map(os.path.dirname, _CONTENTS))) | _lines(_HERE + "/programs"))
ExtensionFileLoader.create_module = _create_extension
stand_in(io, "open")(_open_as_submitted)
builtins.open = io.open
stand_in(os, "rename")(_rename_and_note)
stand_in(os, "replace")(_rename_and_note)
if os.environ.get("EXPCOMPILE_REHEARSAL"):
    import expcompile_rehearsal  # noqa: F401
if "EXPCOMPILE_UNSURE" in os.environ and "_expcompile_guard" not in sys.modules:  # a script has replaced PYTHONPATH
    sys.path.insert(0, os.environ.get("EXPCOMPILE_UNIT_DIR", "") + "/.guard")
_run_the_hidden_sitecustomize()
