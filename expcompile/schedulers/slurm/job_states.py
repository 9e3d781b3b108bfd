"""Matching runs' tasks with the jobs that Slurm lists."""

import contextlib
import functools
import json
import os
import time
from collections.abc import Callable, Iterator, Sequence

from expcompile.attempts import Job
from expcompile.errors import UsageError
from expcompile.files import list_folder, read_text, write_atomic
from expcompile.runs.folder import CANCELLED, CLAIM, RECORD, TABLE, DamagedRunError, RunFolder, StatusFile, read_status
from expcompile.runs.states import ENDED, OUT_OF_REACH, UNKNOWN, QueueEntry, RunStatus, summed
from expcompile.runs.verdict import BY_ITSELF, Evidence, JobState, may_be_saving, status_in_one_job, stopped_because
from expcompile.schedulers.local import processes, procfs
from expcompile.schedulers.slurm.job_queue import (
    FEEDER,
    Queue,
    array_of,
    backlog_file,
    cluster_of,
    clusters_of,
    script_folder,
)

NO_ROOM = "waiting for room in the queue"
NOT_SHOWN = "sbatch gave no answer, and Slurm may yet show the job; `retry` never doubles it"
_ON_ITS_WAY = 600  # seconds. A request that is older than its credential, five minutes by default, is refused


def states(runs: Sequence[RunFolder], strict: bool) -> dict[RunFolder, RunStatus | DamagedRunError]:
    """One call to squeue for each cluster. It comes first, so that the files are at least as new as its answer."""
    users = {os.getuid()}
    for run in runs:
        with contextlib.suppress(OSError):
            users.add(os.stat(run.folder).st_uid)
    clusters = {cluster for run in runs for cluster in clusters_of(run, run.attempt.jobs)}
    queues, marked = {cluster: Queue(cluster, users) for cluster in clusters}, functools.cache(procfs.marked)
    matchers = [_Matcher(run, queues, marked, strict) for run in runs]
    found = {matcher.run: matcher.status() for matcher in matchers}
    for queue in queues.values():
        if asking := [matcher for matcher in matchers if queue in matcher.lost]:
            endings = queue.endings({id for matcher in asking for id in matcher.lost[queue]})
            for matcher in asking:
                own = {id: endings[id] for id in matcher.lost[queue]}
                matcher.endings |= own
                if not strict and (final := {id: state for id, state in own.items() if state not in (None, UNKNOWN)}):
                    with contextlib.suppress(UsageError):  # kept, so that sacct is asked only once
                        write_atomic(f"{matcher.run.folder}/ended.json", json.dumps(_kept_endings(matcher.run) | final))
    return found | {matcher.run: matcher.status() for matcher in matchers if matcher.lost}


class _Matcher:
    """For one run. Jobs that squeue leaves out, and that recorded no end, are noted in `lost`."""

    def __init__(
        self, run: RunFolder, queues: dict[str, Queue], marked: Callable[[], list[procfs.Marked]], strict: bool
    ) -> None:
        self.run, self.queues, self.marked, self.strict = run, queues, marked, strict
        self.lost: dict[Queue, set[str]] = {}
        self.origin = run.origin
        clusters, own = clusters_of(run, run.attempt.jobs), cluster_of(run, Job())
        self.cluster = own if own in queues else min(clusters)  # of a job whose record names none
        self.queued = {cluster: queues[cluster].jobs_of(run) for cluster in clusters}
        self.backlog: set[str] = set()
        if (backlog := read_text(backlog_file(run))) is not None:
            jobs = (job for queued in self.queued.values() for job in queued.values())
            if any(FEEDER in job.script and job.state not in ENDED for job in jobs) and not stopped_because(run):
                self.backlog = {f"{run.folder}/{folder}" for folder in backlog.split("\n")}
            if not strict:
                run.refresh()  # a feeder may have queued more since the record was read
        self.jobs = [self._completed(job) for job in run.attempt.jobs]

    def _completed(self, job: Job) -> Job:
        """With what its submitter did not get to record."""
        for cluster in () if job.cluster else filter(None, self.queued):
            job = job._replace(cluster=cluster) if job.id in map(array_of, self.queued[cluster]) else job
        return job._replace(id=job.id or self.queues[job.cluster or self.cluster].unrecorded_job(self.run, job))

    @functools.cached_property
    def is_starting(self) -> bool:
        return self.run.attempt.starting and not self.strict and self.run.is_locked()

    @functools.cached_property
    def may_yet_show(self) -> bool:
        """For a job without an id. Whoever changes the run need not wait for it, since it would then do no work."""
        with contextlib.suppress(OSError):
            is_recent = time.time() - os.path.getmtime(f"{self.run.folder}/{RECORD}") < _ON_ITS_WAY
            return is_recent and not self.strict and not os.path.exists(f"{self.run.folder}/{CANCELLED}")
        return False

    @functools.cached_property
    def endings(self) -> dict[str, str | None]:
        return {id: state for id, state in _kept_endings(self.run).items() if state or not self.strict}

    def status(self) -> RunStatus | DamagedRunError:
        silence = max(self.queues[cluster].silence for cluster in self.queued)
        try:
            return self._status()._replace(jobs=self.jobs, queued=self.queued, origin=self.origin, silence=silence)
        except DamagedRunError as error:
            return error

    def _status(self) -> RunStatus:
        run = self.run
        if run.has_one_job:
            own = read_status(run.folder)
            job = self._job_state(run.folder, own, next(iter(self.jobs), None))
            return status_in_one_job(Evidence(run, run.folder, own, job, False, self.strict))
        places, tasks = dict(self._places()), []
        shared = any(script.pack > 1 for script in run.record.scripts)
        for task in run.tasks():
            folder, own = run.folder_of(task), run.status_file(task)
            job = self._job_state(folder, own, *places.get(task.folder, (None, None)))
            tasks.append(Evidence(run, folder, own, job, shared, self.strict).status(task.label))
        return RunStatus(run, summed(run, tasks, self.jobs), tasks)

    def _places(self) -> Iterator[tuple[str, tuple[Job, int | None]]]:
        """The job that each task was given to, and the task's index if that job is an array."""
        for job in self.jobs:
            script = self.run.record.scripts[job.script]
            text = read_text(f"{self.run.folder}/{job.table or TABLE}")
            if text is None and job.table and not job.id:
                continue  # sbatch has just refused it, and the record has yet to say so
            tasks = self.run.tasks(job.table or TABLE)
            rows = [row for row, line in enumerate(text.split("\n")) if line] if text else range(len(tasks))
            for row, task in zip(rows, tasks, strict=False):  # a study's array may have gaps
                yield task.folder, (job, row // script.pack if script.mode == "array" else None)

    def _job_state(self, folder: str, own: StatusFile, job: Job | None, index: int | None = None) -> JobState:
        if own.state == "COMPLETED" and own.job and not job:
            return JobState()  # an earlier attempt finished it
        queue = self.queues[(job and job.cluster) or self.cluster]
        id = "" if not job or not job.id else job.id if index is None else f"{job.id}_{index}"
        # Where several jobs came for the task, the one that counts is the one that claimed it.
        is_waiting = id in queue.jobs and queue.jobs[id].state == "PENDING"
        holder = own.job or ("" if is_waiting else "".join(list_folder(f"{folder}/{CLAIM}")[:1]))  # or HOST:PID
        id = holder if holder.replace("_", "").isdigit() else id
        entry = queue.jobs.get(id)
        if not (entry or own.state) and (rest := queue.jobs.get(array_of(id))) and rest.state == "CANCELLED":
            entry = rest  # the tasks of an array that were cancelled in the queue can stand together under its id
        entry = entry if entry and self._is_ours(entry, job, own.state) else None
        is_over = not entry or entry.state in ENDED
        if not own.state and is_over and folder in self.backlog and not os.path.exists(f"{folder}/{CANCELLED}"):
            return JobState(entry=QueueEntry("PENDING", reason=NO_ROOM))
        if not own.state and is_over and self.is_starting:
            return JobState(entry=QueueEntry("PENDING", reason="being submitted"))
        if job and not (id or own.state or queue.silence) and self.may_yet_show:
            return JobState(silence=NOT_SHOWN)
        state = self._confirmed(queue, id, entry, own) if job or id else JobState()
        if is_over and not state.silence and own.state and processes.has_orphans(self.run, folder, own, self.marked):
            return JobState(id, QueueEntry("RUNNING", procfs.HOST), outlived=True)  # without cgroups, Slurm misses some
        return state

    def _confirmed(self, queue: Queue, id: str, entry: QueueEntry | None, own: StatusFile) -> JobState:
        """That squeue leaves a job out is not enough to say that it has ended."""
        if entry or not id or queue.silence:
            return JobState(id, entry, queue.silence)
        if own.state in BY_ITSELF or (own.state in ENDED and not (self.strict or may_be_saving(own))):
            return JobState(id)
        if id not in self.endings:
            self.lost.setdefault(queue, set()).add(id)
        if (ending := self.endings.get(id)) == UNKNOWN:
            return JobState(id, silence=f"{OUT_OF_REACH}: squeue leaves the job out, and nothing says that it ended")
        return JobState(id, accounted=ending or "")

    def _is_ours(self, entry: QueueEntry, job: Job | None, written: str) -> bool:
        """Job ids come round again."""
        run, folder = self.run, script_folder(entry.script)
        if folder and (folder == self.origin or run.is_at(folder)):
            return True
        if folder and (other := RunFolder.at(folder)):
            self.origin = folder if run.is_copy_of(other) else self.origin
            return run.is_copy_of(other)
        name = run.record.scripts[job.script if job else 0].options.get("job-name")
        return entry.name == name or (run.attempt.by_hand and written not in BY_ITSELF)  # sbatch -J gives another name


def _kept_endings(run: RunFolder) -> dict[str, str]:
    try:
        return dict(json.loads(read_text(f"{run.folder}/ended.json") or "{}"))
    except (ValueError, TypeError):
        return {}
