"""This machine as a scheduler: a run is one bash process, in a session of its own."""

from __future__ import annotations

import functools
import os
import shlex
import subprocess
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from expcompile.errors import UsageError
from expcompile.plan.tasks import Task
from expcompile.runs.folder import DamagedRunError, RunFolder, StatusFile, read_status
from expcompile.runs.states import QueueEntry, RunStatus, TaskStatus
from expcompile.runs.verdict import Evidence, JobState, status_in_one_job
from expcompile.schedulers import Notify, StartOptions
from expcompile.schedulers.accounting import Accounted
from expcompile.schedulers.local import processes, procfs
from expcompile.schedulers.local.accounting import accounted, await_reaper, reap_later

if TYPE_CHECKING:
    from expcompile.plan.plan import JobScript, Plan


class LocalScheduler:
    name, command, has_queue = "local", "run", False

    def job_scripts(self, plan: Plan) -> list[JobScript]:
        from expcompile.plan.planner import local_job_script

        script = local_job_script(plan)
        if "SLURM_JOB_ID" in os.environ or not (launch := next((one for one in plan.launch_plans if one.srun), None)):
            return [script]
        need = f"{launch.layout.nodes} nodes" if launch.layout.nodes > 1 else "srun"
        is_choice = launch.layout.nodes == 1 and launch.layout.launcher == "srun"
        stage = ["stages", launch.stage.name] if launch.stage else []
        key = ".".join((*plan.config.document.meta_path, "launch", *stage))
        instead = f". To run it here, pass {key}.launcher=torchrun" if is_choice else ""
        fix = "give the same arguments to `expcompile submit`, or run it inside `salloc`"
        raise UsageError(f"this experiment needs {need}: {fix}{instead}")

    def submit(self, run: RunFolder, tasks: Sequence[Task], lock: int, options: StartOptions) -> None:
        """The script itself skips the tasks that have finished."""
        if any(attempt.by_hand for attempt in run.record.attempts[-2:]):  # an sbatch script leaves strays to Slurm
            processes.stop([run.folder])
        command = ["bash", f"{run.folder}/submit.sh", run.folder, "", str(len(run.record.attempts))]
        is_in_salloc = "SLURM_JOB_ID" in os.environ and "SLURMD_NODENAME" not in os.environ
        if is_in_salloc and not run.record.scripts[0].calls_srun:  # salloc leaves its shell on the login node
            cpus = [f"--cpus-per-task={n}"] if (n := os.environ.get("SLURM_CPUS_PER_TASK")) else []
            command = ["srun", "--nodes=1", "--ntasks=1", "--export=ALL", *cpus, *command]
        with open(f"{run.folder}/log.out", "ab") as out, open(f"{run.folder}/log.err", "ab") as err:
            process = subprocess.Popen(
                command,
                stdin=None if options.attached else subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env=processes.inherited_environment(dict(os.environ)),
                start_new_session=True,
                preexec_fn=processes.signal_reset(),
            )
        run.attempt = run.attempt._replace(pid=process.pid, pid_start=procfs.start_ticks(process.pid))
        reap_later(process, run)

    def states(self, runs: Sequence[RunFolder], strict: bool) -> dict[RunFolder, RunStatus | DamagedRunError]:
        marked = functools.cache(procfs.marked)
        found: dict[RunFolder, RunStatus | DamagedRunError] = {}
        for run in runs:
            try:
                found[run] = self._status(run, marked, strict)
            except DamagedRunError as error:
                found[run] = error
        return found

    def _status(self, run: RunFolder, marked: Callable[[], list[procfs.Marked]], strict: bool) -> RunStatus:
        job, running = JobState(is_queued=False), QueueEntry("RUNNING", procfs.HOST)
        if run.attempt.host != procfs.HOST:
            job = job._replace(silence=f"it was started on {run.attempt.host}; ask there")
        elif (run.attempt.starting and not strict and run.is_locked()) or self.shell_of(run):
            job = job._replace(entry=running)
        elif processes.has_orphans(run, run.folder, read_status(run.folder), marked):
            job = job._replace(entry=running, outlived=True)

        def has_died(folder: str, own: StatusFile) -> bool:
            is_gone = own.nodes == procfs.HOST and procfs.start_ticks(own.pid) is None
            return is_gone and not processes.has_orphans(run, folder, own, marked)

        return status_in_one_job(Evidence(run, run.folder, read_status(run.folder), job, False, strict), has_died)

    def cancel(self, status: RunStatus, target: TaskStatus) -> None:
        run = status.run
        if target.folder == run.folder and run.is_at(run.origin):  # a copy has no processes
            processes.stop(run.paths_of(run.folder), self.shell_of(run))

    def accounting(
        self, runs: Sequence[RunFolder], patience: float | None, notify: Notify
    ) -> dict[RunFolder, list[Accounted]]:
        return {run: accounted(run) for run in runs}

    def jobs_to_wait_for(self, status: RunStatus) -> list[str]:
        if not status.overall.has_ended:
            wait = f"expcompile wait {shlex.quote(status.run.folder)}"
            raise UsageError(f"{status.run.id} runs outside Slurm; wait for it first: `{wait}`")
        return []

    def reach(self, run: RunFolder, task: TaskStatus) -> tuple[int, dict[str, str]]:
        return int(os.environ.get("SLURM_JOB_NUM_NODES", 0)), dict(os.environ)  # within `salloc`, ranks are elsewhere

    def shell_of(self, run: RunFolder) -> int | None:
        attempt = run.attempt
        pid = attempt.pid or read_status(run.folder).pid
        if attempt.host != procfs.HOST or (ticks := procfs.start_ticks(pid)) is None:
            await_reaper(pid, run)
            return None
        if attempt.pid_start:  # a later process may have been given the same id
            return pid if ticks == attempt.pid_start else None
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
        return pid if time.time() - age < attempt.started + 30 else None


SCHEDULER = LocalScheduler()
