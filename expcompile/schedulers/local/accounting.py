"""What the kernel tells a parent of its child. It is known only if the command that started a run outlives it."""

from __future__ import annotations

import contextlib
import json
import os
import resource
import subprocess
import threading
from pathlib import Path

from expcompile.runs.folder import RunFolder
from expcompile.schedulers.accounting import USAGE, Accounted

_REAPERS: dict[tuple[int, float], threading.Thread] = {}  # by the shell's id and its attempt's start


def reap_later(process: subprocess.Popen[bytes], run: RunFolder) -> None:
    reaper = threading.Thread(target=_reap, args=(process, run.folder, run.attempt.started), daemon=True)
    reaper.start()
    _REAPERS[process.pid, run.attempt.started] = reaper


def await_reaper(pid: int, run: RunFolder) -> None:
    """For a shell that has ended, so that nothing is written to a run after it was seen to end."""
    if reaper := _REAPERS.pop((pid, run.attempt.started), None):
        reaper.join(5)


def _reap(process: subprocess.Popen[bytes], folder: str, started: float) -> None:
    """Notes the shell's CPU time, and the memory of its largest process."""
    inherited = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # a child's peak starts at its parent's
    with contextlib.suppress(OSError):
        _, status, used = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        # A program that was killed, or that srun started, is not counted.
        if 0 <= process.returncode < 128 and "SLURM_JOB_ID" not in os.environ:
            peak = used.ru_maxrss / 1024 if used.ru_maxrss > inherited else None
            Path(folder, USAGE).mkdir(exist_ok=True)
            Path(folder, USAGE, f"{started!r}.json").write_text(json.dumps([used.ru_utime + used.ru_stime, peak]))


def accounted(run: RunFolder) -> list[Accounted]:
    found = []
    for attempt in run.record.attempts:
        with contextlib.suppress(OSError, ValueError, TypeError):
            cpu_seconds, peak = json.loads(Path(run.folder, USAGE, f"{attempt.started!r}.json").read_text())
            found.append(Accounted("", attempt.started, cpu_seconds=cpu_seconds, peak_memory=peak))
    return found
