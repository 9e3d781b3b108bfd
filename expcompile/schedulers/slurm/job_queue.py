"""What a cluster knows of our jobs, and which of them belong to a run."""

import contextlib
import os
import re
from collections.abc import Collection, Sequence

from expcompile.attempts import Job
from expcompile.errors import SlurmError
from expcompile.runs.folder import RunFolder
from expcompile.runs.states import ENDED, OUT_OF_REACH, UNKNOWN, QueueEntry
from expcompile.schedulers.slurm import commands
from expcompile.settings.slurm_conf import cluster_name

_MAY_RESTART = ("NODE_FAIL", "BOOT_FAIL", "PREEMPTED")
FEEDER = "/queue/feeder.sh"  # in a run folder: the job that queues more tasks


def backlog_file(run: RunFolder) -> str:
    """Lists the tasks that wait for room in the queue."""
    return f"{run.folder}/queue/{len(run.record.attempts)}.backlog"


def array_of(id: str) -> str:
    return id.partition("_")[0]


def cluster_of(run: RunFolder, job: Job) -> str:
    """Job ids are per cluster. Empty for this machine's own, which can be asked without a database."""
    there = (run.attempt.cluster or "").lower()
    return job.cluster or (there if there and cluster_name().lower() not in ("", there) else "")


def clusters_of(run: RunFolder, jobs: Sequence[Job]) -> set[str]:
    """Those to ask about the run. If its record names none, SLURM_CLUSTERS may have sent the job elsewhere."""
    known = {cluster_of(run, job) for job in jobs or [Job()]}
    guess = os.environ.get("SLURM_CLUSTERS") if run.attempt.cluster is None else None
    return known | {guess} if guess else known


class Queue:
    """One answer from squeue. `silence` says why there is none."""

    def __init__(self, cluster: str, users: Collection[int]) -> None:
        self.cluster, self.users = cluster, users
        self.jobs: dict[str, QueueEntry] = {}
        self.silence = ""
        try:
            self.jobs = commands.queue(users, cluster)
        except SlurmError as error:
            self.silence = f"{OUT_OF_REACH}: {str(error).splitlines()[-1]}"
        self._ids: dict[str, list[str]] = {}
        for id, job in self.jobs.items():
            self._ids.setdefault(job.script, []).append(id)
        self._scripts: dict[str, list[str]] = {}  # by each name in their paths, so that no run searches them all
        for script in self._ids:
            for name in set(script.split("/")):
                self._scripts.setdefault(name, []).append(script)

    def jobs_of(self, run: RunFolder) -> dict[str, QueueEntry]:
        """Those that run one of this folder's scripts, however its path was spelt."""
        found: dict[str, QueueEntry] = {}
        target = os.path.realpath(run.folder) if os.path.islink(run.folder) else run.folder
        for name in {run.id, os.path.basename(run.origin), os.path.basename(target)}:
            for script in self._scripts.get(name, ()):
                if (folder := script_folder(script)) and run.is_at(folder):
                    found |= {id: self.jobs[id] for id in self._ids[script]}
        return found

    def unrecorded_job(self, run: RunFolder, job: Job) -> str:
        """The id that sbatch gave to `job`, if its submitter did not get to record it."""
        script = f"/{run.record.scripts[job.script].file}"
        known = {*run.job_ids(), *run.attempt.earlier_jobs}
        ids = {
            array_of(id)
            for id, found in self.jobs_of(run).items()
            # Some versions of Slurm show the script's arguments too.
            if found.script.endswith(script) or (f"{script} " in found.script and job.table in found.script)
        }
        return max(ids - known, key=int, default="")

    def endings(self, ids: Collection[str]) -> dict[str, str | None]:
        """How jobs that squeue left out have ended: empty if nobody knows, None if sacct may yet tell.

        A squeue that lists nothing may be a broken one. So unless sacct or scontrol agrees, the answer is UNKNOWN.
        """
        known = None
        with contextlib.suppress(SlurmError):
            known = commands.accounting({array_of(id) for id in ids}, self.cluster)
        gone = dict.fromkeys(map(array_of, self.jobs), True)  # the rest of its array is listed, or another has its id
        endings: dict[str, str | None] = {}
        is_silent = False
        for id in ids:
            state = (known.get(id) or known.get(f"{array_of(id)}_")) if known else None
            state = state or ("CANCELLED" if known and known.get(array_of(id)) == "CANCELLED" else None)
            if (state not in ENDED or state in _MAY_RESTART) and array_of(id) not in gone and not is_silent:
                try:
                    states = commands.job_states(array_of(id), self.users, self.cluster)
                    gone[array_of(id)] = (not state or state in ENDED) if states is None else states <= ENDED
                except SlurmError:
                    is_silent = True
            if not gone.get(array_of(id), state in ENDED and state not in _MAY_RESTART):
                endings[id] = UNKNOWN
            else:
                endings[id] = str(state) if state in ENDED else None if state or known is None else ""
        return endings


def script_folder(script: str) -> str:
    """From squeue's command: the path of a script in a run folder, and perhaps its arguments."""
    found = re.match(r"(?s)(/.*?)(?:/queue)?/[^/]+\.sh(?: \1(?: |$)|$)", script)
    return found[1] if found else ""
