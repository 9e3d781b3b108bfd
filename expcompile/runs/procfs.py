"""What /proc says about the processes of this machine."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

HOST = os.uname().nodename
# A unit's programs carry the first. The script's own shells, which /proc shows as they began, carry the second.
_MARK = re.compile(r"(?:^|\0)EXPCOMPILE_(?:TREE|STARTED)=(/[^\0]*)/(?=\0)")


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
    """The processes that runs have started."""
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit() and int(name) != os.getpid()]
    return [
        Marked(pid, os.path.realpath(folder)) for pid in pids for folder in _MARK.findall(_read(f"/proc/{pid}/environ"))
    ]


def started_by(folder: str, processes: list[Marked]) -> set[int]:
    real = f"{os.path.realpath(folder)}/" if processes else ""
    return {process.pid for process in processes if f"{process.folder}/".startswith(real)}
