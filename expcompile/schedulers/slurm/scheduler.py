"""Slurm as a scheduler."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from expcompile.errors import SlurmError, UsageError
from expcompile.plan.tasks import Task
from expcompile.runs.folder import RunFolder
from expcompile.runs.states import RunStatus, TaskStatus
from expcompile.runs.verdict import OUTLIVED
from expcompile.schedulers import Notify, StartOptions
from expcompile.schedulers.local import processes
from expcompile.schedulers.slurm import commands
from expcompile.schedulers.slurm.job_queue import array_of, cluster_of, clusters_of
from expcompile.schedulers.slurm.job_states import NO_ROOM, states
from expcompile.schedulers.slurm.sbatch import queue_tasks, refuse_what_queues_no_job

if TYPE_CHECKING:
    from expcompile.plan.plan import JobScript, Plan
    from expcompile.schedulers.accounting import Accounted


def _warn_of_faulty_nodes(run: RunFolder, notify: Notify) -> None:
    from expcompile.runs.lookup import state_folder

    if os.path.isdir(f"{state_folder()}/faults"):
        from expcompile.healing.faulty_nodes import warnings

        options = run.record.scripts[0].options
        for warning in warnings(str(options.get("exclude", "")), str(options.get("clusters", ""))):
            notify(warning)


def _retried_jobs(status: RunStatus) -> set[str]:
    """The jobs of arrays that had a point which `retry` has given to a later array."""
    run, holders, retried = status.run, dict[str, str](), set()
    for job in (job for job in status.jobs if job.id and job.table and run.has_independent_jobs):
        for row, task in enumerate(run.tasks(job.table)):
            retried.add(holders.get(task.folder, ""))
            holders[task.folder] = f"{job.id}_{row // run.record.scripts[job.script].pack}"
    return retried - {""}


class SlurmScheduler:
    name, command, has_queue = "slurm", "submit", True
    states = staticmethod(states)

    def job_scripts(self, plan: Plan) -> list[JobScript]:
        from expcompile.plan.planner import slurm_job_scripts

        commands.time_limit()  # a mistake there is refused before anything is written
        scripts = slurm_job_scripts(plan, chained=True)
        refuse_what_queues_no_job(option for script in scripts for option in script.directives)
        return scripts

    def submit(self, run: RunFolder, tasks: Sequence[Task], lock: int, options: StartOptions) -> None:
        _warn_of_faulty_nodes(run, options.notify)
        if options.rehearsal or any(one.rehearsal for one in run.record.attempts[-2:]) or "/.rehearsals/" in run.folder:
            from expcompile.schedulers.slurm.rehearsal import queue_rehearsed

            return queue_rehearsed(run, tasks, lock, options)
        first = len(run.attempt.jobs)
        try:
            return queue_tasks(run, tasks, options.after, lock, options.notify)
        except SlurmError as error:
            from expcompile.schedulers.slurm.feeder import is_over_limit, take_over

            can_feed = is_over_limit(error) and not run.has_one_job
            if not (can_feed and take_over(run, tasks, first, options.after, lock, options.notify)):
                raise

    def cancel(self, status: RunStatus, target: TaskStatus) -> None:
        """Later jobs first, or cancelling an earlier one would let them start."""
        run, is_whole = status.run, target is status.overall
        active = [task for task in (status.tasks if is_whole else ()) if not task.has_ended]
        active = active or [target] * (not target.has_ended)
        ids = {array_of(id) if is_whole else id for task in active for id in task.job.split(",") if id}
        jobs = {job.id: job for job in status.jobs}
        groups: dict[tuple[str, str], list[str]] = {}
        for id in sorted(ids, key=lambda id: -int(array_of(id))):
            job = jobs.get(array_of(id))
            # Where squeue cannot say whose the id is today, scancel checks the name.
            options = run.record.scripts[job.script].options if job and target.is_out_of_reach else {}
            cluster = cluster_of(run, job) if job else min(clusters_of(run, status.jobs))
            groups.setdefault((cluster, str(options.get("job-name", ""))), []).append(id)
        for cluster, live in status.live_jobs.items() if is_whole else ():
            groups.setdefault((cluster, ""), []).extend(id for id in reversed(live) if id not in ids)
        for (cluster, name), group in groups.items():
            if group:
                commands.cancel(group, cluster, name)
        for task in (target, *status.rows) if is_whole and run.is_at(run.origin) else ():
            if task.detail == OUTLIVED:
                processes.stop(run.paths_of(task.folder))
        if is_whole and run.attempt.rehearsal:
            from expcompile.runs import control, rehearsal

            if own := rehearsal.rehearsal_of(run):
                control.cancel(own)

    def accounting(
        self, runs: Sequence[RunFolder], patience: float | None, notify: Notify
    ) -> dict[RunFolder, list[Accounted]]:
        from expcompile.schedulers.slurm.accounting import accounted

        return accounted(runs, patience, notify)

    def jobs_to_wait_for(self, status: RunStatus) -> list[str]:
        """As `ID`, or `ID;CLUSTER`."""
        active = [task for task in status.tasks if not task.has_ended]
        active = active or [status.overall] * (not status.overall.has_ended)
        if any(task.detail == NO_ROOM for task in active):
            raise UsageError(f"no job can wait for {status.run.id} until all of its tasks are in the queue")
        if not all(task.job for task in active):
            raise UsageError(f"{status.run.id} is still being submitted; try again in a moment")
        cluster = min(clusters_of(status.run, status.jobs))
        # Slurm takes a whole array for failed if one of its jobs did, though another has that point by now.
        failed = _retried_jobs(status)
        arrays = set(map(array_of, failed))
        if any(task.job in failed for task in active):
            wait = f"expcompile wait {shlex.quote(status.run.folder)}"
            raise UsageError(
                f"a point failed in a packed job that still runs, so no job can wait for it. Type `{wait}`"
            )
        ids = (task.job if array_of(task.job) in arrays else array_of(task.job) for task in active)
        return list(dict.fromkeys(id + (f";{cluster}" if cluster else "") for id in ids))

    def reach(self, run: RunFolder, task: TaskStatus) -> tuple[int, dict[str, str]]:
        job = next((job for job in run.attempt.jobs if job.id == array_of(task.job)), None)
        cluster = cluster_of(run, job) if job else ""
        environment = commands.clean_environment() | ({"SLURM_CLUSTERS": cluster} if cluster else {})
        shown = commands.call(["scontrol", "--oneliner", "show", "job", task.job], environment).stdout
        if not (found := re.match(r"JobId=(\d+) .*? NumNodes=(\d+)", shown)):  # an array's task has an id of its own
            raise SlurmError(f"Slurm does not show job {task.job}")
        return int(found[2]), environment | {"SLURM_JOB_ID": found[1]}

    def shell_of(self, run: RunFolder) -> None:
        return None


SCHEDULER = SlurmScheduler()
