"""Jobs that plain sbatch queued from this folder. Such a job makes its run folder only when it starts."""

from __future__ import annotations

import contextlib
import os
import time

from expcompile.errors import JobFailedError, SlurmError, SlurmUnreachableError, UsageError
from expcompile.runs import control, slurm
from expcompile.runs.finding import find_run, list_runs
from expcompile.runs.folder import Run
from expcompile.runs.states import ENDED

_PATIENCE = 5  # seconds; a run that is already there must not wait long for a silent controller
_TO_MAKE_A_FOLDER = 90  # seconds, which is longer than NFS caches a listing


def unstarted_job(name_or_id: str, output_dir: str | None) -> str | None:
    """The id of the latest such job."""
    command = ["squeue", "--noheader", "--all", f"--user={os.getuid()}", "--states=PD,CF,R", "--format=%F\x1f%j\x1f%Z"]
    try:
        rows = [line.split("\x1f") for line in slurm.call(command, timeout=_PATIENCE).stdout.splitlines()]
    except SlurmError:
        return None
    ids = {row[0] for row in rows if name_or_id in row[:2] and os.path.realpath(row[-1]) == os.getcwd()}
    if ids:
        ids -= {id for run in list_runs(output_dir)[0] for id in run.job_ids()}
    return next(filter(_is_compiled, sorted(ids, key=int, reverse=True)), None)


def _is_compiled(job: str) -> bool:
    try:
        return (
            "\nrecord_start=" in slurm.call(["scontrol", "write", "batch_script", job, "-"], timeout=_PATIENCE).stdout
        )
    except SlurmError:
        return False


def run_once_started(job: str, output_dir: str | None, timeout: float | None) -> Run:
    started = last_pending = time.monotonic()
    while True:
        try:
            jobs = slurm.queue([os.getuid()]).items()
            states = {found.state for id, found in jobs if id.partition("_")[0] == job} - ENDED
        except SlurmUnreachableError:
            states = {"PENDING"}  # a silent controller is waited out
        with contextlib.suppress(UsageError):
            return find_run(job, output_dir)
        now = time.monotonic()
        last_pending = last_pending if "RUNNING" in states else now
        if not states or now - last_pending > _TO_MAKE_A_FOLDER:
            message = f"job {job} {'runs' if states else 'has ended'}, but has no folder in {output_dir or './outputs'}"
            raise JobFailedError(f"{message}. See its log, or give --output-dir.")
        if timeout is not None and now - started >= timeout:
            raise JobFailedError(f"job {job} is still PENDING")
        time.sleep(min(control.poll_interval(now - started), timeout or 30))
