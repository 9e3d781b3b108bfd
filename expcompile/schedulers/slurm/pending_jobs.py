"""Compiled scripts that plain sbatch has queued. Such a job makes its run folder only when it starts."""

import contextlib
import os
import re
import time

from expcompile.errors import JobFailedError, SlurmError, SlurmUnreachableError, UsageError
from expcompile.runs import control
from expcompile.runs.folder import RunFolder
from expcompile.runs.lookup import find_run, list_runs, output_folders
from expcompile.runs.states import ENDED, UNKNOWN
from expcompile.runs.status import known_job_ids
from expcompile.schedulers.slurm import commands
from expcompile.script.quoting import quote

_MOST_SCRIPTS = 5  # that are fetched to see whether they are ours


def unstarted_job(name_or_id: str | None, since: float, output_dir: str | None, patience: float) -> str | None:
    """The latest such job of this name, or else from this folder, that was submitted `since` then."""
    command = ["squeue", "--noheader", "--all", f"--user={os.getuid()}", "--states=PD,CF,R", "--format=%F|%V|%j|%Z"]
    environment = commands.clean_environment() | {"SLURM_TIME_FORMAT": "%s"}
    environment.pop("SLURM_CLUSTERS", None)
    with contextlib.suppress(SlurmError):
        listing = commands.call(command, environment, patience).stdout
        ids = {
            id
            for id, submitted, name, folder in re.findall(r"(?m)^(\d+)\|(\d+)\|(.*?)\|(/.*)", listing)
            if int(submitted) >= int(since)
            and (name_or_id == name or name_or_id.partition("_")[0] == id if name_or_id else folder == os.getcwd())
        }
        ids -= {id for run in list_runs(output_dir)[0] for id in known_job_ids(run)} if ids else set()
        for id in sorted(ids, key=int, reverse=True)[:_MOST_SCRIPTS]:
            script = commands.call(["scontrol", "write", "batch_script", id, "-"], timeout=patience).stdout
            opening = re.search(r"(?m)^ *(open_run (?!.\$@)|run_folder=(?!\$[\w{])|name_array_folder ).*", script)
            if opening and any(quote(f"{folder}/").strip("'") in opening[0] for folder in output_folders(output_dir)):
                return str(id)
    return None


def run_once_started(job: str, output_dir: str | None, timeout: float | None) -> RunFolder | str:
    """Or the job's state, once `timeout` has passed."""
    started = time.monotonic()
    while True:
        try:
            jobs = commands.queue([os.getuid()]).items()
            states = {found.state for id, found in jobs if id.partition("_")[0] == job}
            states = (states or commands.job_states(job, [os.getuid()]) or set()) - ENDED
        except SlurmUnreachableError:
            states = {UNKNOWN}  # a silent controller is waited out
        with contextlib.suppress(UsageError):
            return find_run(job, output_dir)
        now = time.monotonic()
        if not states:
            raise JobFailedError(f"job {job} has ended, but has made no run folder; see its log")
        if timeout is not None and now - started >= timeout:
            return max(states)
        time.sleep(min(control.poll_interval(now - started), timeout or 30))
