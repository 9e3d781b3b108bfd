"""Starting, watching and ending a run on this machine."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Collection

from expcompile.runs.folder import RunFolder, read_status
from expcompile.schedulers.local import procfs

_GRACE_SECONDS = 30  # the script's own grace periods add up to less


def shell_of(run: RunFolder) -> int | None:
    """The process that runs a local run's script, while it lives. A later one may have been given its id."""
    attempt = run.attempt
    pid = attempt.get("pid") or int(read_status(run.folder).get("pid", 0))
    if (ticks := procfs.start_ticks(pid)) is None:
        return None
    if "pid_start" in attempt:
        return pid if ticks == attempt["pid_start"] else None
    # Its submitter did not record that.
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return pid if time.time() - age < attempt["started"] + 30 else None


def inherited_environment(environment: dict[str, str]) -> dict[str, str]:
    """Without what an enclosing run, or its launcher, has set."""
    own = [f"EXPCOMPILE_{name}" for name in ("RUN_DIR", "UNIT_DIR", "TREE", "SWEEP_DIR", "PYTHON")]
    if "EXPCOMPILE_UNIT_DIR" in environment or "SLURM_JOB_ID" in os.environ:
        own += ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "PET_RDZV_CONF")
    prefixes = ("EXPCOMPILE_WORKER_", "TORCHELASTIC_")
    return {name: value for name, value in environment.items() if name not in own and not name.startswith(prefixes)}


def start(run: RunFolder, attached: bool) -> None:
    """Runs the recorded script in a session of its own. An `attached` one may read the caller's input."""
    command = ["bash", f"{run.folder}/submit.sh", run.folder, "", str(len(run.record["attempts"]))]
    if "SLURM_JOB_ID" in os.environ and "SLURMD_NODENAME" not in os.environ and not run.record["parts"][0]["srun"]:
        # salloc leaves its shell on the login node.
        cpus = [f"--cpus-per-task={n}"] if (n := os.environ.get("SLURM_CPUS_PER_TASK")) else []
        command = ["srun", "--nodes=1", "--ntasks=1", "--export=ALL", *cpus, *command]
    with open(f"{run.folder}/log.out", "ab") as out, open(f"{run.folder}/log.err", "ab") as err:
        process = subprocess.Popen(
            command,
            stdin=None if attached else subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            env=inherited_environment(dict(os.environ)),
            start_new_session=True,
        )
    run.attempt.update(pid=process.pid, pid_start=procfs.start_ticks(process.pid))
    threading.Thread(target=process.wait, daemon=True).start()


def stop(folders: Collection[str], shell: int | None = None) -> None:
    """Ends the shell and all that carries the mark of the unit known by these paths, and waits for them."""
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
