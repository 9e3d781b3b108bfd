"""Building the library in templates/snapshot/preload/, and writing the index that it reads."""

import contextlib
import hashlib
import os
import shutil
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

from expcompile.bundled import TEMPLATES
from expcompile.snapshot.code_files import CONFIG, SOURCE, Snapshot, Tree, configs_of_the_project, suffix
from expcompile.snapshot.compiled import COPIES, Kept, is_compiled

LIBRARY = "expcompile_preload.so"
SOURCES = TEMPLATES / "snapshot" / "preload"
# dlopen needs sibling calls. Without the standard libraries, no symbol is tied to a version of glibc.
OPTIONS = (
    *("-std=gnu11", "-O1", "-foptimize-sibling-calls", "-fPIC", "-fvisibility=hidden", "-fno-stack-protector"),
    *("-U_FORTIFY_SOURCE", "-shared", "-s", "-nostdlib", str(SOURCES / "preload.c")),
    *("-Wl,-Bsymbolic,-z,nodelete,-z,now,--hash-style=both,--no-as-needed", "-l:libdl.so.2", "-lgcc"),
)
_COMPILERS = ("/usr/bin/gcc", "gcc", "clang", "cc")  # last, since a Cray's cc adds libraries of its own
_HEADER, _ENTRY = struct.Struct("IIqq"), struct.Struct("IIIB11xqq")
_CLOCK_MARGIN = 2  # seconds, for file systems with coarse times
_CONFIG, _SOURCE, _PROGRAM, _LARGE_PROGRAM, _FOLDER, _NAME = range(6)


@contextlib.contextmanager
def building(own: str) -> Iterator[None]:
    """Puts the library into a snapshot's folder, if it can be built here. That goes on while the code is copied."""
    key = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(SOURCES.iterdir())))
    key.update(" ".join(option for option in OPTIONS if "/" not in option).encode())
    cache = (os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) + "/expcompile/preload"
    cached, library = f"{cache}/{os.uname().machine}-{key.hexdigest()[:16]}.so", f"{own}/{LIBRARY}"
    compiler = None
    if code := _read_whole(cached):
        Path(library).write_bytes(code)
    elif program := next(filter(None, map(shutil.which, _COMPILERS)), None):
        env = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH", "TMPDIR") if name in os.environ}
        with contextlib.suppress(OSError), open(f"{own}/compiler.log", "wb") as log:
            compiler = subprocess.Popen([program, *OPTIONS, "-o", library], env=env, stdout=log, stderr=log)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            if compiler and compiler.wait():
                os.unlink(library)
            elif compiler:
                os.makedirs(cache, exist_ok=True)
                code = Path(library).read_bytes()
                Path(cached).write_bytes(code + hashlib.sha256(code).digest())


def _read_whole(cached: str) -> bytes:
    """The file ends in its own hash, since loading a library that is cut short kills the job's shell."""
    try:
        data = Path(cached).read_bytes()
    except OSError:
        return b""
    return data[:-32] if hashlib.sha256(data[:-32]).digest() == data[-32:] else b""


def write_index(own: str, snapshot: Snapshot, kept: Kept) -> None:
    """files.h declares the layout."""
    root, kinds = os.path.realpath(snapshot.copy), _kinds(snapshot.tree, kept)
    listed = sorted(((real := os.fsencode(path)).rpartition(b"/")[2], real, path) for path in kinds)
    folders = os.fsencode(root), os.fsencode(f"{root}/.expcompile/{COPIES}")
    start = _HEADER.size + _ENTRY.size * len(listed)
    entries, texts = [], bytearray(folders[0] + b"\0")
    for name, real, path in listed:
        copy = start + len(texts)
        texts += folders[path in kept.programs] + real + b"\0"
        end, facts = start + len(texts) - 1, kept.programs.get(path)
        size, time = (facts.st_size, facts.st_mtime_ns) if facts else (0, 0)
        entries.append(_ENTRY.pack(end - len(name), end - len(real), copy, kinds[path], size, time))
    settled = int(os.path.getmtime(f"{own}/began")) - _CLOCK_MARGIN
    with open(f"{own}/offset") as offset, open(f"{own}/{LIBRARY}.index", "wb") as file:
        file.write(b"".join((_HEADER.pack(len(listed), start, settled, int(offset.read())), *entries, texts)))


def _kinds(tree: Tree, kept: Kept) -> dict[str, int]:
    kinds = {folder: _FOLDER for folder, is_whole in tree.folders.items() if is_whole}
    endings, own_configs = {*CONFIG, *SOURCE, "R", "so"}, configs_of_the_project(tree)
    for path in tree.files:
        if ending := suffix(path):
            kinds[path] = _SOURCE if ending in SOURCE or path in own_configs else _CONFIG
            endings.add(ending)
        else:
            kinds[path] = _PROGRAM if is_compiled(path) else _SOURCE
    kinds |= {path: _LARGE_PROGRAM if facts else _PROGRAM for path, facts in kept.programs.items()}
    links = [path for path, real in tree.links.items() if real in tree.files]
    names = (*links, *map(os.path.basename, (*kept.links, *links)), *(f".{ending}" for ending in endings))
    return dict.fromkeys(names, _NAME) | kinds
