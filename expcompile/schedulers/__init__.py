"""What starts, watches and ends a run: Slurm, or this machine. A new scheduler goes into `_MODULES`."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from expcompile.errors import UsageError

if TYPE_CHECKING:
    from expcompile.plan.plan import JobScript, Plan
    from expcompile.plan.tasks import Task
    from expcompile.runs.folder import DamagedRunError, RunFolder
    from expcompile.runs.states import RunStatus, TaskStatus
    from expcompile.schedulers.accounting import Accounted
    from expcompile.schedulers.slurm.rehearsal import CompiledRehearsal

Notify = Callable[[str], None]
_MODULES = {"slurm": "slurm.scheduler", "local": "local.scheduler"}


class StartOptions(NamedTuple):
    notify: Notify
    after: Sequence[str] = ()  # the jobs that must succeed first, from `jobs_to_wait_for`
    attached: bool = False  # the program may read the caller's input
    rehearsal: CompiledRehearsal | None = None  # to queue first


class Scheduler(Protocol):
    name: str
    command: str  # ours that starts a run with it
    has_queue: bool  # its jobs have ids, can wait for one another, and can be added or cancelled one by one

    def job_scripts(self, plan: Plan) -> list[JobScript]:
        """The scripts that it needs for the plan. It refuses a plan that it cannot run."""

    def submit(self, run: RunFolder, tasks: Sequence[Task], lock: int, options: StartOptions) -> None:
        """Starts these tasks, and notes its jobs or its process in `run.attempt`."""

    def states(self, runs: Sequence[RunFolder], strict: bool) -> Mapping[RunFolder, RunStatus | DamagedRunError]:
        """See `runs.status.statuses`."""

    def cancel(self, status: RunStatus, target: TaskStatus) -> None:
        """Ends one of `status.tasks`, or `status.overall`."""

    def accounting(
        self, runs: Sequence[RunFolder], patience: float | None, notify: Notify
    ) -> Mapping[RunFolder, Sequence[Accounted]]:
        """What it measured of the jobs of all attempts. With a `patience` of 0 seconds, only files are read."""

    def jobs_to_wait_for(self, status: RunStatus) -> list[str]:
        """For a job that is to start once this run has succeeded."""

    def reach(self, run: RunFolder, task: TaskStatus) -> tuple[int, dict[str, str]]:
        """To run a command beside a running task: its nodes, 0 for this machine, and the environment for srun."""

    def shell_of(self, run: RunFolder) -> int | None:
        """The process on this machine whose end is the run's, while it lives."""


def scheduler_named(name: str | None) -> Scheduler:
    """By default Slurm, if this machine has it."""
    if name is None:
        import shutil

        name = "slurm" if shutil.which("srun") else "local"
    if name not in _MODULES:
        raise UsageError(f"`cluster` must be `slurm` or `local`, not {name!r}")
    scheduler: Scheduler = importlib.import_module(f"{__name__}.{_MODULES[name]}").SCHEDULER
    return scheduler


def scheduler_of(run: RunFolder) -> Scheduler:
    return scheduler_named(run.attempt.where)
