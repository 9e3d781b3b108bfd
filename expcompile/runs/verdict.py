"""One unit's state, from what it wrote about itself and what its scheduler says."""

from __future__ import annotations

import os
from typing import NamedTuple

from expcompile.runs import causes
from expcompile.runs.folder import CANCELLED, RunFolder
from expcompile.runs.states import ENDED, UNKNOWN, State
from expcompile.schedulers.slurm.commands import Job

Verdict = tuple[str, str]  # a state, and why
BY_ITSELF = ("COMPLETED", "FAILED")  # the program ended with no signal from outside, so Slurm will not start it again


class View(NamedTuple):
    """What the scheduler says of a job. `job` is None if it has no such job; `silence` says why it cannot be asked."""

    id: str = ""
    job: Job | None = None
    silence: str = ""
    accounted: str = ""  # how sacct says that it ended
    outlived: str = ""  # said of a program that runs on without its shell


class Evidence(NamedTuple):
    run: RunFolder
    folder: str
    own: dict[str, str]  # its status file
    view: View
    shared: bool  # the job runs other units too, so its end need not be this one's
    strict: bool  # a cancelled program may still be saving, so only the scheduler can say that it has ended

    @property
    def written(self) -> str:
        return self.own.get("state", "")

    def state(self) -> State:
        state, detail = self._from_its_own_end() or self._while_the_job_lives() or self._after_the_job()
        own, job, waits = self.own, self.view.job, state == "PENDING"
        return State(
            state,
            self.folder,
            detail,
            self.view.id or own.get("job", ""),
            "" if waits else own.get("nodes") or (job.nodes if job and not self.shared else ""),
            float(own["start"]) if "start" in own else None,
            float(own["end"]) if "end" in own else None,
            int(own["exit"]) if "exit" in own and state in ENDED else None,
            int(own.get("restarts", 0)),
            job.start if job and waits and job.start[:1].isdigit() else "",
            earlier=float(own.get("earlier", 0)),
        )

    def _from_its_own_end(self) -> Verdict | None:
        job = self.view.job
        if self.written == "COMPLETED" and (self.shared or not job or job.state in ENDED):
            return self.written, self.own.get("cause", "")
        if self.written == "FAILED" and self.shared:
            return self.written, causes.explain_failure(self.folder, self.own)
        return None

    def _while_the_job_lives(self) -> Verdict | None:
        job, written = self.view.job, self.written
        if job and job.state not in ENDED:
            if self.shared and job.state == "RUNNING" and written != "RUNNING":
                if written in ENDED and self.strict:
                    return "COMPLETING", ""
                return written if written in ENDED else "PENDING", ""
            return job.state, self.view.outlived if job.state == "RUNNING" or job.reason == "None" else job.reason
        if self.view.silence and not self._has_surely_ended():
            return UNKNOWN, self.view.silence + (f"; its last word was {written}" if written else "")
        return None

    def _has_surely_ended(self) -> bool:
        """The TERM that a script records as a cancel also comes when Slurm is about to requeue the job."""
        if self.written in BY_ITSELF or self.written not in ENDED or self.run.attempt["where"] == "local":
            return self.written in ENDED
        is_final = self._was_cancelled() or self.written != "CANCELLED" or self._notice() in ("CANCELLED", "TIMEOUT")
        return is_final and not self.strict

    def _after_the_job(self) -> Verdict:
        written, ending = self.written, self._how_slurm_ended_it()
        if not written and (self.shared or not self.view.id):
            return self._never_started()
        if ending in causes.BY_STATE:
            is_dependency = not written and ending == "CANCELLED" and self._waited_in_vain()
            return ending, "a job that it waited for did not succeed" if is_dependency else causes.BY_STATE[ending]
        if written == "FAILED":
            return written, causes.explain_failure(self.folder, self.own)
        if written in ENDED:
            return written, self.own.get("cause") or causes.BY_STATE[written]
        if self._was_cancelled():
            return "CANCELLED", "cancelled"
        if ending == "COMPLETED" and not self.shared:
            return ending, "according to Slurm; the job could not record its own end"
        if written:
            return "FAILED", "it ended without a word: it was killed outright, lost its node or filled the disk"
        reason = self.view.job.reason if self.view.job else "Slurm no longer knows the job"
        return "FAILED", f"it left no status: {reason}"

    def _how_slurm_ended_it(self) -> str | None:
        """From squeue; failing that from Slurm's notice in the log; and last from sacct."""
        id, job = self.view.id, self.view.job
        if not id or (job and job.state != "FAILED"):
            return job.state if job else None
        ending = self._notice()
        if ending in ENDED:
            return ending
        return "FAILED" if job else None if self.written in ENDED else self.view.accounted

    def _notice(self) -> str | None:
        is_whole = self.run.record["parts"][0]["mode"] == "whole"
        # Only a restarted job's log can hold older notices, whose times are in the node's time zone.
        since = float(self.own["start"]) - 1 if self.own.get("restarts", "0") != "0" else 0
        return causes.state_in_log(f"{self.run.folder}/{'log' if is_whole else f'slurm/{self.view.id}'}", since)

    def _never_started(self) -> Verdict:
        attempt = self.run.attempt
        if self.shared and (self.view.id or attempt["where"] == "local"):
            return "CANCELLED", "never ran"
        if self._was_cancelled():
            return "CANCELLED", "cancelled"
        return "FAILED", "not started: " + (attempt.get("error") or "the launch was interrupted").splitlines()[0]

    def _was_cancelled(self) -> bool:
        return any(os.path.exists(f"{place}/{CANCELLED}") for place in (self.run.folder, self.folder))

    def _waited_in_vain(self) -> bool:
        array = self.view.id.partition("_")[0]
        waited = any(job["id"] == array and job.get("after") for job in self.run.attempt["jobs"])
        return waited and not self._was_cancelled()
