"""The page's only way to open or save a file: YAML, under the project, with links followed first."""

import os
from collections import deque
from itertools import count, islice
from pathlib import Path

from expcompile.advice.demos import demo_files
from expcompile.api.files import read_text, write_derived
from expcompile.bundled import DEMOS
from expcompile.errors import UsageError
from expcompile.files import write_atomic

SUFFIXES = (".yaml", ".yml")
_MOST_ENTRIES = 20_000  # a project may hold a whole data set
_NOT_SEARCHED = {"outputs", "multirun", "node_modules", "__pycache__"}
_MARKS_OF_GENERATED_FOLDERS = {"record.json", "pyvenv.cfg", "conda-meta"}


def _inside(name: str) -> Path:
    real = Path(os.path.realpath(name)) if "\0" not in name else None
    if not real or not real.is_relative_to(Path.cwd()):
        raise UsageError(f"{name} is outside the project, {Path.cwd()}. Start `expcompile ui` in a folder above it.")
    return real


def relative(name: str) -> str:
    """`name` as seen from the project, if the page may open or save it."""
    name = os.path.expanduser(name)
    real = _inside(name)
    if real.suffix not in SUFFIXES or (os.path.exists(real) and not os.path.isfile(real)):
        raise UsageError(f"`{name}` is not a .yaml or .yml file")
    as_named = os.path.relpath(name)
    is_same = not as_named.startswith("../") and os.path.realpath(as_named) == str(real)
    return as_named if is_same else os.path.relpath(real)


def read(name: str) -> str:
    return read_text(relative(name))


def write(name: str, text: str, source: str) -> None:
    """A file that is replaced keeps its mode, but is left no more open than `source`, which the text came from."""
    real = _inside(relative(name))
    if os.path.exists(real) and not os.access(real, os.W_OK):
        raise UsageError(f"{name} is read-only; save under another name")
    mode = real.stat().st_mode & 0o777 if os.path.exists(real) else None
    is_same = os.path.realpath(source) == str(real)
    allowed = write_derived(str(real), text, "" if is_same else source, mode or 0o666)
    if mode:
        real.chmod(allowed)  # the umask may have taken the group's bits


def unused_name(stem: str) -> str:
    names = (f"{stem}_{number}.yaml" if number > 1 else f"{stem}.yaml" for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def experiments() -> list[str]:
    """The project's YAML files, nearest first."""
    found: list[str] = []
    folders, seen = deque(["."]), 0
    while folders and seen < _MOST_ENTRIES:
        try:
            with os.scandir(folders.popleft()) as listing:
                entries = {entry.name: entry for entry in islice(listing, _MOST_ENTRIES)}
        except OSError:
            continue
        seen += len(entries)
        for name, entry in sorted(entries.items()) if not _MARKS_OF_GENERATED_FOLDERS & entries.keys() else ():
            if name.startswith(".") or name in _NOT_SEARCHED or not name.isprintable():
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            elif name.endswith(SUFFIXES):
                found.append(os.path.normpath(entry.path))
    return found


def copy_demo(name: str) -> str:
    """Copies a demo with its programs and data into the project, over nothing, and gives the copy's name."""
    for path, data in demo_files(name).items():
        target = _inside(f"{DEMOS.name}/{path}")
        if not target.exists():
            write_atomic(target, data)
    return f"{DEMOS.name}/{name}"
