"""Reading and writing the small files that expcompile keeps."""

import contextlib
import os
from pathlib import Path

from expcompile.errors import UsageError

IGNORE_ALL = "*\n"  # as a .gitignore


def read_text(path: str) -> str | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="surrogateescape")
    except OSError:
        return None


def list_folder(path: str | Path) -> list[str]:
    """Its names; none if it is missing or cannot be read."""
    try:
        return os.listdir(path)
    except OSError:
        return []


def write_atomic(path: str | Path, data: str | bytes, mode: int = 0o666) -> None:
    """By rename, so that no reader sees half a file."""
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(data if isinstance(data, bytes) else data.encode(errors="surrogateescape"))
        os.replace(draft, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def make_ignored(folder: str) -> None:
    """Makes a folder that git ignores. One that is there already may hold the user's own files, and is left alone."""
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
        with open(f"{folder}/.gitignore", "w") as file:
            file.write(IGNORE_ALL)
