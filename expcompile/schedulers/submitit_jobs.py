"""Runs as submitit jobs.

submitit takes a job's state from sacct alone, and calls a local job FINISHED even when it failed. These jobs
answer from the run folder instead.
"""

import contextlib
import os
import time
import weakref
from pathlib import Path
from typing import ClassVar

import submitit
from submitit.core.utils import FailedJobError, JobPaths

from expcompile.diagnosis.logs import error_log
from expcompile.errors import ExpcompileError, JobFailedError
from expcompile.files import read_text
from expcompile.runs import control
from expcompile.runs.folder import DamagedRunError, RunFolder
from expcompile.runs.logs import last_lines
from expcompile.runs.states import TaskStatus
from expcompile.runs.status import status_of, statuses
from expcompile.schedulers import scheduler_of


class FailedRunError(JobFailedError, FailedJobError):
    """Caught by code that was written for either library."""


class _Watcher:
    """Keeps a run's states for a while. One look at the queue serves every unfinished run of this process."""

    everyone: ClassVar["weakref.WeakSet[_Watcher]"] = weakref.WeakSet()

    def __init__(self, run: RunFolder) -> None:
        self.run, self.created = run, time.time()
        self.states: dict[str, TaskStatus] = {}
        self.expires = 0.0
        self.everyone.add(self)

    def state(self, folder: str, fresh: bool = False) -> TaskStatus:
        # After a retry, what had ended goes on.
        if fresh or time.time() >= self.expires or (self.states[folder].has_ended and self.run.refresh()):
            self._look()
        return self.states[folder]

    def _look(self) -> None:
        started, self.run = time.time(), RunFolder(self.run.folder)
        watchers = {self.run: self}
        for other in list(self.everyone):
            if other is not self and not (other.states and other.states[other.run.folder].has_ended):
                with contextlib.suppress(DamagedRunError):  # its own job will say so
                    watchers[RunFolder(other.run.folder)] = other
        found, damaged = statuses(list(watchers))
        if not found or found[0].run is not self.run:
            raise damaged[0]
        for status in found:
            watcher, now = watchers[status.run], time.time()
            watcher.states = {state.folder: state for state in (status.overall, *status.tasks)}
            watcher.expires = now + max(control.poll_interval(now - watcher.created), 4 * (now - started))


class _Paths(JobPaths):
    def __init__(self, folder: str, job_id: str) -> None:
        super().__init__(folder, job_id, 0)
        self._task = folder

    @property
    def folder(self) -> Path:
        return Path(self._task)

    @property
    def stdout(self) -> Path:
        return self.folder / "log.out"

    @property
    def stderr(self) -> Path:
        return Path(error_log(f"{self._task}/log"))

    @property
    def submission_file(self) -> Path:
        return next(
            (path for up in (self.folder, *self.folder.parents) if (path := up / "submit.sh").exists()), self.folder
        )


class RunJob(submitit.Job[int]):
    """A run, or one point of a sweep. Its result is 0, the program's exit status."""

    def __init__(self, watcher: _Watcher, folder: str, job_id: str) -> None:
        super().__init__(folder, job_id)
        self._watcher, self._folder = watcher, folder
        self._paths = _Paths(folder, job_id)

    @property
    def run_dir(self) -> Path:
        """The folder that the program sees as `EXPCOMPILE_RUN_DIR`."""
        return Path(self._folder)

    @property
    def state(self) -> str:
        return self._watcher.state(self._folder).state

    def _register_in_watcher(self) -> None:
        """submitit's watcher would poll sacct for a state that is not used."""

    def get_info(self, mode: str = "force") -> dict[str, str]:
        state = self._watcher.state(self._folder, fresh=mode == "force")
        return {"JobID": self.job_id, "State": state.state, "NodeList": state.nodes, "Reason": state.detail}

    def done(self, force_check: bool = False) -> bool:
        return self._watcher.state(self._folder, force_check).has_ended

    def wait(self) -> None:
        while not self.done():
            time.sleep(0.1)

    def exception(self) -> FailedRunError | None:
        self.wait()
        state = self._watcher.state(self._folder)
        if state.state == "COMPLETED":
            return None
        inside = (s.folder for s in self._watcher.states.values() if s.state == "FAILED" and s.folder != self._folder)
        folder = self._folder if self.paths.stdout.exists() else next(inside, self._folder)
        return FailedRunError(f"{self._folder}: {state.state}: {state.detail}\n{last_lines(folder)}".strip())

    def results(self) -> list[int]:
        if error := self.exception():
            raise error
        return [0]

    def cancel(self, check: bool = True) -> None:
        run = self._watcher.run
        try:
            control.cancel(run, None if self._folder == run.folder else self._folder)
        except ExpcompileError:
            if check:
                raise
        self._watcher.expires = 0

    def _get_logs_string(self, name: str) -> str | None:
        run = self._watcher.run
        tasks = run.tasks() if self._folder == run.folder else []
        # A local sweep's own log has only its progress.
        has_own_log = self.paths.stdout.exists() and not any(map(run.is_point, tasks))
        stems = [f"{run.folder_of(task)}/log" for task in tasks if not has_own_log] or [f"{self._folder}/log"]
        paths = (f"{stem}.out" if name == "stdout" else error_log(stem) for stem in stems)
        texts = [text for path in paths if (text := read_text(path)) is not None]
        return "".join(texts) if texts else None

    def __del__(self) -> None:
        if getattr(self, "_cancel_at_deletion", False):
            self.cancel(check=False)


class SlurmRunJob(RunJob, submitit.SlurmJob[int]):
    pass


def _job(watcher: _Watcher, state: TaskStatus) -> RunJob:
    if scheduler_of(watcher.run).has_queue:
        return SlurmRunJob(watcher, state.folder, state.job.rpartition(",")[2])
    point = "" if state.folder == watcher.run.folder else f"_{os.path.basename(state.folder)}"
    return RunJob(watcher, state.folder, f"{watcher.run.attempt.pid or 0}{point}")


def run_job(run: RunFolder) -> RunJob:
    ids = [job.id for job in run.attempt.jobs]
    state = TaskStatus("", run.folder, job=",".join(ids)) if all(ids) else status_of(run).overall
    return _job(_Watcher(run), state)


def point_jobs(run: RunFolder) -> list[RunJob]:
    watcher, status = _Watcher(run), status_of(run)
    return [_job(watcher, state) for state in ([status.overall] if run.record.stages else status.tasks)]
