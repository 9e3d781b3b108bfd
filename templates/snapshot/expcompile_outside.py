"""Part of a snapshot by expcompile: a module of the user's that it holds no copy of must not have been edited since.

A job may bring or generate code of its own. The preloaded library lists those files; without it, this goes by the time.
"""

import os
import sys
import time

from expcompile_links import COPY, REAL_COPY

_HERE = COPY + "/.expcompile"
_STARTED = time.time()
_STANDARD = os.path.dirname(os.__file__) + "/"
_CACHES = ("/.", "/cache/", "/torchinductor", "/torch_extensions/", "/transformers_modules/", "/datasets_modules/")
_SKEW = 30  # seconds by which the clocks of two file systems may differ
_listed = set()


def note_generated(file):
    """The job is writing this file."""
    if str(file).endswith(".py") and _is_users(os.path.realpath(str(file))):
        _append("written", os.path.realpath(str(file)))


def refuse_if_edited(name, path):
    """`path` is about to run as the module `name`. It is listed in `outside`, for `retry` to copy once it is edited."""
    if path.startswith(_STANDARD) or "-packages/" in path or "expcompile" in name:
        return
    try:
        real = os.path.realpath(path)
        if not _is_users(real):
            return
        is_old = os.path.getmtime(real) <= os.path.getmtime(_HERE + "/began")
        if not (is_old or _is_edited(real)):
            return
    except OSError:
        return
    if not _listed:
        _listed.update(_lines("outside"))
    if real not in _listed:
        _append("outside", real)
    if not is_old:
        said = f"expcompile: {real} has changed since the job was submitted, and the snapshot has no copy of it."
        print(said, "`expcompile retry` runs all code as it is now.", file=sys.stderr, flush=True)
        sys.stdout.flush()
        os._exit(1)  # an `except` around the import would go on without the module


def _is_users(real):
    """Not the copy, not installed, not a temporary file, and not in a library's cache."""
    if real.startswith(REAL_COPY + "/") or "-packages/" in real:
        return False
    folder, name = os.path.split(real)
    if folder == os.path.realpath(os.environ.get("TMPDIR") or "/tmp") or (name[:3], len(name)) == ("tmp", 14):
        return False  # as `tempfile` names them
    below = folder[len(os.path.commonpath([real, REAL_COPY]).rstrip("/")) :] + "/"
    named = (path for name, path in os.environ.items() if "CACHE" in name or name in ("HF_HOME", "TORCH_HOME"))
    caches = [os.path.realpath(path) + "/" for path in named if path.startswith("/")]
    is_named = any(real.startswith(path) and not REAL_COPY.startswith(path) for path in caches)
    return not (is_named or any(part in below for part in _CACHES))


def _is_edited(real):
    file, began = os.stat(real), os.stat(_HERE + "/began")
    written = _lines("written", int(_bytes(_HERE + "/offset") or 0)) + _lines("generated")
    if b"generated" in _bytes(real)[:200].lower() or real in written:
        return False
    skew = _SKEW * (file.st_dev != began.st_dev)
    if file.st_mtime < time_of(_HERE + "/started") - skew:
        return True  # nothing of the run had started
    task_start = time_of(os.environ.get("EXPCOMPILE_UNIT_DIR", "") + "/code.txt")
    if not HAS_LIBRARY and task_start - skew <= file.st_mtime <= _STARTED + skew:
        return False  # this task's set-up may have pulled it
    # What a job clones, unpacks or copies is new throughout.
    folder = os.path.dirname(real)
    return any(os.lstat(f"{folder}/{name}").st_ctime < began.st_mtime - skew for name in os.listdir(folder))


def time_of(marker):
    """An executor's function has no script to leave these."""
    return os.path.getmtime(marker) if os.path.exists(marker) else _STARTED


def _bytes(path):
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


HAS_LIBRARY = os.fsencode(REAL_COPY + "/.expcompile/expcompile_preload.so\n") in _bytes("/proc/self/maps")


def _lines(name, start=0):
    return os.fsdecode(_bytes(f"{_HERE}/{name}")[start:]).split("\n")


def _append(name, line):
    try:
        with open(f"{_HERE}/{name}", "ab") as file:
            file.write(os.fsencode(line) + b"\n")
    except OSError:
        pass
