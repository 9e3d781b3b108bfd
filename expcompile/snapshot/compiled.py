"""The project's compiled programs and libraries. A job runs them in place, and their copies only after a rebuild."""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from expcompile.snapshot.code_files import Tree

COPIES = "compiled"  # in the snapshot's own folder. The copies lie as the files do, since one may find another so.
_NAME = re.compile(r"[^.]+|.*\.(so(\.\d+)*|jar|out|exe|x|bin)")
_BUILD_FOLDER = re.compile(r"(?i)(.*[_-])?(bin|build|lib(64)?|target|release|debug|install)([_.-].*)?")
_NOT_BUILT_HERE = frozenset(("pyvenv.cfg", "conda-meta", ".snapshots", "record.json"))
# A hard link costs nothing. It outlasts a linker, which makes a new file, but not `cp`. So small files are copied.
_SMALL_BYTES, _MAX_SMALL_BYTES, _MAX_COPIED_BYTES = 1 << 20, 4 << 20, 64 << 20
# Folders that hold no source are searched only so far, since most hold data.
_MAX_FOLDERS, _MAX_ENTRIES, _MAX_BUILD_ENTRIES, _MAX_DEPTH = 300, 50, 1000, 4


class Kept(NamedTuple):
    programs: dict[str, os.stat_result | None]  # for one that has no copy of its own, the facts by which a job knows it
    links: list[str]  # such as libx.so.1


def is_compiled(path: str) -> bool:
    if not (os.access(path, os.X_OK) or path.endswith(".jar") or ".so" in path[-16:]):
        return False
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return False
        with open(path, "rb", buffering=0) as file:
            return file.read(4) in (b"\x7fELF", b"PK\3\4")
    except OSError:
        return False


def compiled_files(tree: Tree) -> list[str]:
    """Those that `tree` has no copy of."""
    roots = tuple(f"{root}/" for root in tree.roots)
    paths = [path for path, real in tree.links.items() if path == real and path.startswith(roots)]
    names = ((path, path.rpartition("/")[2]) for path in sorted(paths))
    candidates = [path for path, name in names if _NAME.fullmatch(name) or _BUILD_FOLDER.fullmatch(name)]
    folders = sorted(filter(os.path.isdir, candidates), key=lambda path: not _is_for_builds(path))[:_MAX_FOLDERS]
    inner = (path for folder in folders if not os.path.islink(folder) for path in _candidates_in(folder, 0))
    return [path for path in (*candidates, *inner) if is_compiled(path)]


def _is_for_builds(folder: str) -> bool:
    return bool(_BUILD_FOLDER.fullmatch(os.path.basename(folder)))


def _candidates_in(folder: str, depth: int) -> Iterator[str]:
    is_build = depth or _is_for_builds(folder)
    try:
        with os.scandir(folder) as listing:
            entries = list(islice(listing, _MAX_BUILD_ENTRIES if is_build else _MAX_ENTRIES))
    except OSError:
        return
    for entry in entries if _NOT_BUILT_HERE.isdisjoint(entry.name for entry in entries) else ():
        if not entry.is_dir(follow_symlinks=False):
            yield from [entry.path] if _NAME.fullmatch(entry.name) else []
        elif depth < _MAX_DEPTH and not re.match(r"\.|_?deps$|CMakeFiles$|incremental$|python\d", entry.name):
            yield from _candidates_in(entry.path, depth + 1) if is_build or _is_for_builds(entry.path) else ()


def stamps(paths: list[str]) -> bytes:
    """For the digest of the code, since these files are too large to read."""
    found = []
    for path in sorted(paths):
        with contextlib.suppress(OSError):
            found.append((path, (facts := os.stat(path)).st_size, facts.st_mtime_ns))
    return ascii(found).encode() if found else b""


def keep_compiled(paths: list[str], own: str) -> Kept:
    kept = Kept({}, [])
    copied = 0
    os.mkdir(f"{own}/{COPIES}", 0o700)
    for path in paths:
        copy = f"{own}/{COPIES}{path}"
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        with contextlib.suppress(OSError):  # a job stops if it needs a copy that is missing
            if os.path.islink(path):
                kept.links.append(path)
                os.symlink(os.readlink(path), copy)
                continue
            kept.programs[path] = facts = os.stat(path)
            is_small = facts.st_size <= min(_SMALL_BYTES, _MAX_SMALL_BYTES - copied)
            if (is_small or not _link(path, copy)) and copied + facts.st_size <= _MAX_COPIED_BYTES:
                shutil.copy2(path, copy)
                kept.programs[path], copied = None, copied + facts.st_size
    return kept


def _link(path: str, copy: str) -> bool:
    try:
        os.link(path, copy)
    except OSError:  # as across file systems
        return False
    return True
