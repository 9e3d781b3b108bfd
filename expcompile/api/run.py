"""Runs: finding them, following them, cancelling and retrying them."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from expcompile.api.hosts import project_with_hosts
from expcompile.diagnosis.logs import tail as tail
from expcompile.errors import ExpcompileError, NotStartedError, UsageError
from expcompile.phrases import path_to_paste, say
from expcompile.runs import code_versions, control, logs, lookup
from expcompile.runs.folder import RunFolder
from expcompile.runs.lookup import is_run_folder as is_run_folder
from expcompile.runs.states import RunStatus
from expcompile.runs.states import TaskStatus as TaskStatus
from expcompile.runs.status import status_of, statuses

if TYPE_CHECKING:
    from expcompile.schedulers.submitit_jobs import RunJob
    from expcompile.usage.summary import RunUsage

StrPath = str | os.PathLike[str]
_PATIENCE = 5  # seconds; a run that is already there must not wait long for a silent controller


class Run:
    """An experiment that was started. `Experiment.start`, `find_run` and `list_runs` give one.

    It can be passed wherever a run's folder can, as in `start(after=run)`.
    """

    host: str | None = None  # the ssh host that it lives on, if it was started with `on`

    def __init__(self, folder: StrPath | RunFolder) -> None:
        self._run = folder if isinstance(folder, RunFolder) else RunFolder(os.fspath(folder))

    def __repr__(self) -> str:
        return f"<Run {self.id!r} ({self.cluster})>"

    def __fspath__(self) -> str:
        return self.folder

    @property
    def id(self) -> str:
        """The name of its folder."""
        return self._run.id

    @property
    def name(self) -> str:
        """The experiment's name."""
        return self._run.record.name

    @property
    def kind(self) -> str:
        """`single`, `sweep`, `pipeline` or `study`."""
        return self._run.record.kind

    @property
    def folder(self) -> str:
        """The absolute path of its folder."""
        return self._run.folder

    @property
    def path(self) -> Path:
        """Its folder, as a `Path`."""
        return self._run.path

    @property
    def reference(self) -> str:
        """The shortest way to name it in a command typed here, quoted for the shell."""
        return path_to_paste(min(os.path.relpath(self.folder), self.folder, key=len))

    @property
    def source(self) -> str | None:
        """The file that it was compiled from. None if it was compiled from a mapping or standard input."""
        return self._run.moved_path(self._run.record.source) or None

    @property
    def is_shell_sweep(self) -> bool:
        """Whether that file is a shell file with loops."""
        return bool(self._run.record.pass_fingerprint)

    @property
    def created(self) -> float:
        """When it was first started, in seconds since 1970."""
        return self._run.record.created

    @property
    def attempts(self) -> int:
        """How often it has been started. Each retry or resume adds one."""
        return len(self._run.record.attempts)

    @property
    def started(self) -> float:
        """When the last attempt was started, in seconds since 1970."""
        return self._run.attempt.started

    @property
    def cluster(self) -> str:
        """Where the last attempt runs: `slurm` or `local`."""
        return self._run.attempt.where

    @property
    def job_ids(self) -> list[str]:
        """The Slurm jobs of the last attempt."""
        return [job.id for job in self._run.attempt.jobs]

    @property
    def pid(self) -> int | None:
        """The process id of the last attempt, if it is local."""
        return self._run.attempt.pid

    @property
    def rehearsal(self) -> Run | None:
        """The last attempt's rehearsal, if it had one."""
        from expcompile.runs.rehearsal import rehearsal_of

        return Run(found) if (found := rehearsal_of(self._run)) else None

    def status(self) -> Status:
        """Its state at this moment."""
        return Status(status_of(self._run))

    def tasks(self) -> list[TaskStatus]:
        """The state of each point, stage or worker. A single run has one task."""
        return status_of(self._run).tasks

    def wait(self, timeout: float | None = None, *, each_time: Callable[[], Any] = lambda: None) -> Status:
        """Waits until it has ended, or for `timeout` seconds. `each_time` is called about ten times a second."""
        return Status(control.wait(self._run, each_time, timeout))

    def logs(self, **choice: Any) -> str:
        """What it has printed so far. `point`, `stage`, `worker`, `rank` and `node` choose as in `expcompile logs`."""
        text = io.TextIOWrapper(io.BytesIO(), "utf-8", "replace", newline="")
        self.log_copier(text, text, **choice)()
        text.seek(0)
        return text.read()

    def log_copier(self, out: TextIO | None = None, err: TextIO | None = None, **choice: Any) -> Callable[[], bool]:
        """A function that copies what is new in the logs to `out` and `err`, and returns whether there is a log.

        `run.wait(each_time=run.log_copier())` prints the logs to a terminal as they grow. `choice` is as for `logs`.
        """
        chosen = logs.LogChoice(**choice)
        files, by_rank = logs.log_files(self._run, chosen), chosen.rank is not None or chosen.node
        follower = logs.Follower(
            lambda: logs.log_files(self._run, chosen) if by_rank else files,  # ranks appear only once they start
            (out or sys.stdout).buffer,
            (err or sys.stderr).buffer,
            headings=bool(chosen.node or files[2:]),
        )

        def copy() -> bool:
            follower.copy()
            return bool(follower.offsets)

        return copy

    def cancel(self) -> bool:
        """Ends it. Returns False if it had already ended."""
        return control.cancel(self._run)

    def retry(self, *overrides: str, attached: bool = False, notify: Callable[[str], None] = say) -> bool:
        """Runs the saved scripts again for what failed or never ran. Returns False if there is nothing to run.

        It ignores edits to your file; `load(None, resume=run).start()` applies them. `overrides`, such as
        `slurm.mem=64G`, change what the jobs ask of Slurm.
        """
        return control.retry(self._run, notify, attached, overrides)

    def stacks(self, task: str | None = None) -> str:
        """Where each running rank's Python is, and which rank differs. `task` is a point's id or a stage's name."""
        from expcompile.runs.stacks import stacks

        return "\n".join(stacks(self._run, task))

    def pull(self, *, checkpoints: bool = False, notify: Callable[[str], None] = say) -> Path:
        """Brings its logs, configs and small results from its host, and returns its folder on this machine."""
        return self.path

    def diff(self, other: Run) -> str:
        """How its file, overrides, site, variables and code differ from those of `other`, as a unified diff."""
        from expcompile.api.run_diff import unified_diff

        return unified_diff(other._run, self._run)

    def why(self) -> str:
        """Why it failed and what to do, as `expcompile why` prints it."""
        from expcompile.api.why import why

        return why(self._run)

    def failures(self) -> list[dict[str, Any]]:
        """Its failed tasks, grouped by cause, as `expcompile why --json` prints them."""
        from expcompile.api.why import failures

        return failures(self._run)

    def usage(self) -> RunUsage:
        """What it asked for beside what it used, and what to change."""
        from expcompile.api.usage import usage_of

        return usage_of([self])[0]

    def job(self) -> RunJob:
        """The whole run as a submitit job."""
        from expcompile.schedulers.submitit_jobs import run_job

        return run_job(self._run)

    def point_jobs(self) -> list[RunJob]:
        """A submitit job for each point of a sweep. Any other run has one."""
        from expcompile.schedulers.submitit_jobs import point_jobs

        return point_jobs(self._run)


class Status:
    """A run's state at one moment. `overall` is that of the whole `run`, and `tasks` has that of each task.

    `rows` are the tasks that `expcompile status` lists below the run. A single run has none.
    """

    def __init__(self, status: RunStatus) -> None:
        self._status = status
        self.run, self.overall, self.tasks, self.rows = Run(status.run), status.overall, status.tasks, status.rows

    def __repr__(self) -> str:
        return f"<Status {self.run.id!r} {self.state}{self.remarks and ': '}{self.remarks}>"

    @property
    def state(self) -> str:
        """One of Slurm's names, such as `PENDING`, `RUNNING`, `COMPLETED` or `FAILED`; or `UNKNOWN`."""
        return self.overall.state

    @property
    def has_ended(self) -> bool:
        """Whether nothing more will run."""
        return self.overall.has_ended

    @property
    def failed_tasks(self) -> list[TaskStatus]:
        """The tasks that ended, but neither completed nor were cancelled."""
        return [task for task in self.tasks if task.has_stopped and task.state != "CANCELLED"]

    @property
    def remarks(self) -> str:
        """How many tasks are in each state, and why the run waits or failed."""
        return self._status.remarks

    @property
    def can_retry(self) -> bool:
        """Whether `Run.retry` has something to run now. On Slurm, a point need not wait for the others."""
        fell_short = any(task.has_stopped for task in (self.overall, *self.tasks))
        return fell_short and (self.has_ended or self._status.run.has_independent_jobs)

    def notes(self, *, brief: bool = False) -> list[str]:
        """Whether tasks ran different code; unless `brief`, also where a killed task left its files, and retries."""
        from expcompile.healing.starts import history

        left = code_versions.output_left_behind(self._status.run) if self.has_ended and not brief else []
        return [*code_versions.different_code(self._status.run), *left, *([] if brief else history(self._status))]

    def log_ends(self) -> list[str]:
        """The last lines of each unfinished stage that had a job of its own, and so is in no log of the whole run."""
        if self._status.run.has_one_job or self._status.run.has_independent_jobs:
            return []
        return [
            f"{task.label} {task.state}; the end of its log, {task.folder}/log.out:"
            + "".join(f"\n    {line}" for line in logs.last_lines(task.folder, 10).splitlines())
            for task in [task for task in self.tasks if task.state not in ("COMPLETED", "CANCELLED")][:10]
        ]

    def next_steps(self) -> list[str]:
        """What to type after a run that did not succeed. Each line ends in a command to paste."""
        from expcompile.api.next_steps import next_steps

        return next_steps(self._status.run, self)

    def as_json(self) -> dict[str, Any]:
        """What `expcompile status --json` prints."""
        return self._status.as_json()


def status_of_all(runs: Iterable[Run]) -> tuple[list[Status], Sequence[ExpcompileError]]:
    """Asks Slurm once, however many runs there are. A run that cannot be read gives an error instead."""
    runs, errors = list(runs), list[ExpcompileError]()
    found, damaged = statuses([run._run for run in runs if not run.host])
    there = []
    if any(run.host for run in runs):
        from expcompile.remote.runs import statuses_of

        there = statuses_of(runs, errors.append)
    return [*map(Status, map(_with_progress, found)), *there], [*damaged, *errors]


def _with_progress(status: RunStatus) -> RunStatus:
    if status.overall.state != "RUNNING":
        return status
    from expcompile.results.progress import with_progress
    from expcompile.runs.silence import with_silence

    return with_silence(with_progress(status))


def status_on_hosts(
    on: str | None = None,
    output_dir: str | None = None,
    *,
    on_error: Callable[[ExpcompileError], object] = lambda error: None,
) -> list[Status]:
    """Of the project's runs on the hosts in `on`, or on all. Each host is asked once, and never prompts."""
    if not on and (output_dir or not project_with_hosts()):
        return []
    from expcompile.remote.runs import all_statuses

    return all_statuses(on, output_dir, on_error)


def find_run(run: StrPath | None = None, output_dir: StrPath | None = None) -> Run:
    """The latest run with this folder, name or job id; by default the latest of all that were started from here."""
    if isinstance(run, Run) and run.host:
        return run
    if not output_dir and project_with_hosts():
        from expcompile.remote.runs import latest

        return latest(text := os.fspath(run or ""), lambda: Run(lookup.find_run(text)))
    return Run(lookup.find_run(os.fspath(run or ""), os.fspath(output_dir or "")))


def list_runs(
    output_dir: StrPath | None = None, *, on_error: Callable[[ExpcompileError], object] = lambda error: None
) -> list[Run]:
    """The runs that were started from here, or those in `output_dir`, oldest first.

    A damaged run is left out, and `on_error` is called with the reason.
    """
    runs, damaged = lookup.list_runs(os.fspath(output_dir or ""))
    for error in damaged:
        on_error(error)
    return list(map(Run, runs))


def await_run(run: str | None, output_dir: str | None, timeout: float | None) -> Run:
    """As `find_run`, but a script that plain sbatch has queued counts too. It has no run folder until it starts."""
    from expcompile.schedulers.slurm.pending_jobs import run_once_started, unstarted_job

    since = 0.0
    with contextlib.suppress(UsageError):
        found = find_run(run, output_dir)
        if found.host or (run and run != found.name):
            return found  # a folder or a job id names one run for good
        since = found.started
    job = unstarted_job(run, since, output_dir, _PATIENCE if timeout is None else min(_PATIENCE, max(1, timeout)))
    if not job:
        return find_run(run, output_dir)
    say(f"waiting for job {job}, which has no run folder yet")
    started = run_once_started(job, output_dir, timeout)
    if isinstance(started, str):
        raise NotStartedError(job, started)
    return Run(started)


def attach(run: StrPath | None = None, output_dir: StrPath | None = None) -> RunJob:
    """The submitit job of a run that was started elsewhere, by its folder, name or job id."""
    return find_run(run, output_dir).job()
