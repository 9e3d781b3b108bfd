"""What /proc says about the processes of this machine."""

import contextlib
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from expcompile.files import read_text

HOST = os.uname().nodename
_MARK = re.compile(r"(?:^|\0)EXPCOMPILE_TREE=(/[^\0]*)/(?=\0)")
_BASH_DESCRIPTORS = range(10, 16)  # the first that bash picks by itself


class Marked(NamedTuple):
    pid: int
    folder: str  # of the run or task that started it, without links


def start_ticks(pid: int) -> int | None:
    """With the id, this tells a process from a later one. None if it has ended, also for a zombie."""
    return ticks_in(read_text(f"/proc/{pid}/stat") or "")


def ticks_in(stat: str) -> int | None:
    fields = stat.rpartition(")")[2].split()
    return int(fields[19]) if fields and fields[0] != "Z" else None


def marked() -> list[Marked]:
    """The processes that runs have started: those that have a task's mark in their environment, or its claim open.

    The script's own shells lack the first, as does a program that has set its title. Python's children lack the second.
    """
    found = []
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit() and int(name) != os.getpid()):
        if os.access(f"/proc/{pid}/fd", os.R_OK):
            folders = _MARK.findall(read_text(f"/proc/{pid}/environ") or "")
            found += [Marked(pid, os.path.realpath(folder)) for folder in folders]
            for descriptor in _BASH_DESCRIPTORS:
                with contextlib.suppress(OSError):
                    folder, name = os.path.split(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
                    found += [Marked(pid, folder)] * (name == "claim")
    return found


def started_by(folders: Iterable[str], processes: list[Marked]) -> set[int]:
    real = tuple(f"{os.path.realpath(folder)}/" for folder in folders) if processes else ()
    return {process.pid for process in processes if f"{process.folder}/".startswith(real)}
