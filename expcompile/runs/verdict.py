"""A task's status, from what its script wrote and what its scheduler says."""

import os
import time
from collections.abc import Callable
from typing import NamedTuple

from expcompile.diagnosis.logs import state_in_log
from expcompile.files import read_text
from expcompile.plan.tasks import Task
from expcompile.runs.folder import CANCELLED, EXIT_UNKNOWN, RunFolder, StatusFile
from expcompile.runs.states import (
    BY_STATE,
    ENDED,
    UNCONFIRMED,
    UNKNOWN,
    QueueEntry,
    RunStatus,
    TaskStatus,
    failures,
    is_only_unconfirmed,
)

Verdict = tuple[str, str]  # a state, and why
BY_ITSELF = ("COMPLETED", "FAILED")  # the program ended with no signal from outside, so Slurm will not start it again
_TIME_TO_SAVE = 300  # seconds; ten times Slurm's usual KillWait
OUTLIVED = "its script was killed, but the program still runs"
_NO_EXIT_STATUS = (
    "the exit status is unknown: the script recorded none. Likely causes: SIGKILL, a node failure or a full disk"
)


def stop_file(run: RunFolder) -> str:
    """Holds the verdict of `launch.sweep.stop_after` on the latest attempt."""
    return f"{run.folder}/stop_after.{len(run.record.attempts)}"


def stopped_because(run: RunFolder) -> str:
    return read_text(stop_file(run)) or ""


def may_be_saving(own: StatusFile) -> bool:
    """A script records a cancel or a time limit at once, and its program ends some time later."""
    return own.state not in BY_ITSELF and own.end is not None and time.time() - own.end < _TIME_TO_SAVE


class JobState(NamedTuple):
    """What the scheduler says of the job, or the local shell, that has a task."""

    id: str = ""
    entry: QueueEntry | None = None  # None if it lists no such job
    silence: str = ""  # why it cannot be asked
    accounted: str = ""  # how sacct says that the job ended
    outlived: bool = False  # the program runs on without its script
    is_queued: bool = True  # the job waits its turn, and can be started again after a signal


class Evidence(NamedTuple):
    run: RunFolder
    folder: str
    own: StatusFile
    job: JobState
    shared: bool  # the job runs other tasks too, so its end need not be this task's
    strict: bool  # a cancelled program may still be saving, so only the scheduler can say that it has ended

    def status(self, label: str = "") -> TaskStatus:
        state, detail = self._from_its_own_end() or self._while_the_job_lives() or self._after_the_job()
        own, entry, waits = self.own, self.job.entry, state == "PENDING"
        return TaskStatus(
            state,
            self.folder,
            detail,
            self.job.id or own.job,
            "" if waits else own.nodes or (entry.nodes if entry and not self.shared else ""),
            own.start,
            own.end,
            own.exit if state in ENDED else None,
            own.restarts,
            entry.start if entry and waits and entry.start[:1].isdigit() else "",
            label,
            own.earlier,
        )

    def _from_its_own_end(self) -> Verdict | None:
        entry, written = self.job.entry, self.own.state
        if written == "COMPLETED" and (self.shared or not entry or entry.state in ENDED):
            return written, self.own.cause
        if written == "FAILED" and self.shared:
            return written, self._cause()
        return None

    def _cause(self) -> str:
        from expcompile.diagnosis.tasks import diagnose

        return diagnose(self.folder, self.own, run=self.run).summary

    def _while_the_job_lives(self) -> Verdict | None:
        entry, written = self.job.entry, self.own.state
        if entry and entry.state not in ENDED:
            if self.shared and entry.state == "RUNNING" and written != "RUNNING":
                if written in ENDED and self.strict:
                    return "COMPLETING", ""
                return written if written in ENDED else "PENDING", ""
            has_reason = entry.state != "RUNNING" and entry.reason != "None"
            return entry.state, entry.reason if has_reason else OUTLIVED * self.job.outlived
        if self.job.silence and not self._has_surely_ended():
            return UNKNOWN, self.job.silence + (f"; the job last recorded {written}" if written else "")
        return None

    def _has_surely_ended(self) -> bool:
        """The TERM that a script records as a cancel also comes when Slurm is about to requeue the job."""
        written = self.own.state
        if may_be_saving(self.own):
            return False
        if written in BY_ITSELF or written not in ENDED or not self.job.is_queued:
            return written in ENDED
        is_final = self._was_cancelled() or written != "CANCELLED" or self._notice() in ("CANCELLED", "TIMEOUT")
        return is_final and not self.strict

    def _after_the_job(self) -> Verdict:
        written, ending = self.own.state, self._how_slurm_ended_it()
        if not written and (reason := stopped_because(self.run)):
            return "CANCELLED", f"never ran: the sweep stopped, since {reason}"
        if not written and (self.shared or not self.job.id):
            return self._never_started()
        if ending in BY_STATE:
            has_waited = any(job.id == self.job.id.partition("_")[0] and job.after for job in self.run.attempt.jobs)
            is_dependency = not written and ending == "CANCELLED" and has_waited and not self._was_cancelled()
            return ending, "a job that it waited for did not succeed" if is_dependency else BY_STATE[ending]
        if written == "FAILED":
            return written, self._cause()
        if written in ENDED:
            return written, self.own.cause or BY_STATE[written]
        if self._was_cancelled():
            return "CANCELLED", "cancelled"
        if ending == "COMPLETED" and not self.shared:
            return ending, "according to Slurm; the job could not record its own end"
        if written and os.path.exists(f"{self.folder}/{EXIT_UNKNOWN}"):
            return UNCONFIRMED, "its script was killed, and nothing saw how the program then ended"
        if written:
            return "FAILED", _NO_EXIT_STATUS
        reason = self.job.entry.reason if self.job.entry else "Slurm no longer knows the job"
        return "FAILED", f"it left no status: {reason}"

    def _how_slurm_ended_it(self) -> str | None:
        """From squeue; failing that from Slurm's notice in the log; and last from sacct."""
        entry = self.job.entry
        if not self.job.id or (entry and entry.state != "FAILED"):
            return entry.state if entry else None
        ending = self._notice()
        if ending in ENDED:
            return ending
        return "FAILED" if entry else None if self.own.state in ENDED else self.job.accounted

    def _notice(self) -> str | None:
        # Only a restarted job's log can hold older notices, whose times are in the node's time zone.
        since = (self.own.start or 1) - 1 if self.own.restarts else 0
        log = "log" if self.run.has_one_job else f"slurm/{self.job.id}"
        return state_in_log(f"{self.run.folder}/{log}", since)

    def _never_started(self) -> Verdict:
        if self.shared and (self.job.id or not self.job.is_queued):
            return "CANCELLED", "never ran"
        if self._was_cancelled():
            return "CANCELLED", "cancelled"
        return "FAILED", "not started: " + (self.run.attempt.error or "the launch was interrupted").splitlines()[0]

    def _was_cancelled(self) -> bool:
        return any(os.path.exists(f"{place}/{CANCELLED}") for place in (self.run.folder, self.folder))


def status_in_one_job(whole: Evidence, has_died: Callable[[str, StatusFile], bool] = lambda *_: False) -> RunStatus:
    """Of a run whose tasks all belong to one job or shell. `has_died` tells of a task that is gone while that lives."""
    run, overall, tasks = whole.run, whole.status(), whole.run.tasks()

    def within(task: Task) -> TaskStatus:
        folder, own, job = run.folder_of(task), run.status_file(task), whole.job
        if own.state == "COMPLETED" and own.job != job.id:
            job = JobState()  # an earlier attempt finished it
        elif job.entry and own.state == "RUNNING" and has_died(folder, own):
            job, own = JobState(), run.status_file(task)  # it may have ended since that was read
        return Evidence(run, folder, own, job, True, whole.strict).status(task.label)

    inner = [within(task) for task in tasks if task.folder]
    # A shell file's loops may have had more to list, and a stage checks what its workers have made.
    is_all_work = not run.record.pass_fingerprint and not any(task.parent for task in tasks)
    if overall.state == "FAILED" and (failed := failures(inner)):
        overall = overall._replace(state=UNCONFIRMED if is_only_unconfirmed(inner) else "FAILED", detail=failed)
    elif overall.state == "FAILED" and is_all_work and {task.state for task in inner} == {"COMPLETED"}:
        overall = overall._replace(state="COMPLETED", detail="", exit_status=None)  # they outlived the script
    return RunStatus(run, overall, [overall for task in tasks if not task.folder] + inner)
