"""What /proc says about the processes of this machine."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

HOST = os.uname().nodename
_MARK = re.compile(r"(?:^|\0)EXPCOMPILE_TREE=(/[^\0]*)/(?=\0)")
_BASH_DESCRIPTORS = range(10, 16)  # the first that bash picks by itself


class Marked(NamedTuple):
    pid: int
    folder: str  # of the run or unit that started it, without links


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def start_ticks(pid: int) -> int | None:
    """With the id, this tells a process from a later one. None if it has ended, also for a zombie."""
    fields = _read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return int(fields[19]) if fields and fields[0] != "Z" else None


def marked() -> list[Marked]:
    """The processes that runs have started: those that have a unit's mark in their environment, or its claim open.

    The script's own shells lack the first, as does a program that has set its title. Python's children lack the second.
    """
    found = []
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit() and int(name) != os.getpid()):
        if os.access(f"/proc/{pid}/fd", os.R_OK):
            found += [Marked(pid, os.path.realpath(folder)) for folder in _MARK.findall(_read(f"/proc/{pid}/environ"))]
            for descriptor in _BASH_DESCRIPTORS:
                with contextlib.suppress(OSError):
                    folder, name = os.path.split(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
                    found += [Marked(pid, folder)] * (name == "claim")
    return found


def started_by(folders: Iterable[str], processes: list[Marked]) -> set[int]:
    real = tuple(f"{os.path.realpath(folder)}/" for folder in folders) if processes else ()
    return {process.pid for process in processes if f"{process.folder}/".startswith(real)}
