"""Finding and ending the processes that a run has started on this machine."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Collection

from expcompile.runs.folder import RunFolder, StatusFile
from expcompile.runs.verdict import BY_ITSELF
from expcompile.schedulers.local import procfs

_GRACE_SECONDS = 30  # the script's own grace periods add up to less
_TRAPPED = {signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "TERM", "USR1", "USR2", "ALRM", "WINCH", "CHLD")}


def has_orphans(run: RunFolder, folder: str, own: StatusFile, marked: Callable[[], list[procfs.Marked]]) -> bool:
    """A program outlives a script that is killed outright."""
    may_have = own.state not in BY_ITSELF or own.exit == 128 + signal.SIGKILL
    return may_have and bool(procfs.started_by(run.paths_of(folder), marked()))


def inherited_environment(environment: dict[str, str]) -> dict[str, str]:
    """Without what an enclosing run, or its launcher, has set."""
    names = ("RUN_DIR", "UNIT_DIR", "TREE", "SWEEP_DIR", "PYTHON", "UNCHECKED", "REQUEUE")
    own = [f"EXPCOMPILE_{name}" for name in names]
    if "EXPCOMPILE_UNIT_DIR" in environment or "SLURM_JOB_ID" in os.environ:
        own += ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "PET_RDZV_CONF")
    prefixes = ("EXPCOMPILE_WORKER_", "TORCHELASTIC_")
    return {name: value for name, value in environment.items() if name not in own and not name.startswith(prefixes)}


def signal_reset() -> Callable[[], None] | None:
    """For a script's start: bash cannot trap a signal that it inherits ignored or blocked, as from nohup or perf."""

    def reset() -> None:
        for number in _TRAPPED:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    is_needed = signal.SIG_IGN in map(signal.getsignal, _TRAPPED) or signal.pthread_sigmask(signal.SIG_BLOCK, ())
    return reset if is_needed else None  # Python between fork and exec is slower, and unsafe beside threads


def stop(folders: Collection[str], shell: int | None = None) -> None:
    """Ends the shell and all that carries the mark of the task known by these paths, and waits for them."""
    ticks = procfs.start_ticks(shell) if shell else None

    def living_shell() -> set[int]:
        return {shell} if shell and ticks is not None and procfs.start_ticks(shell) == ticks else set()

    def left() -> set[int]:
        return procfs.started_by(folders, procfs.marked()) | living_shell()

    for pid in living_shell():
        with contextlib.suppress(ProcessLookupError):
            (os.killpg if os.getpgid(pid) == pid else os.kill)(pid, signal.SIGTERM)
        _wait_until(lambda: not living_shell(), _GRACE_SECONDS)
    # Nothing is left by now, unless the shell was killed outright or is stuck.
    for number, patience in ((signal.SIGTERM, 10), (signal.SIGKILL, 5)):
        # Shells before their programs, or a program's answer to the signal would be taken for its own end.
        for stray in sorted(left(), key=lambda pid: (procfs.start_ticks(pid) or 0, pid)):
            with contextlib.suppress(OSError):
                os.kill(stray, number)
        _wait_until(lambda: not left(), patience)


def _wait_until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
