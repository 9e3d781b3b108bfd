"""The status of runs: asking Slurm or the kernel once, and matching the answers with each run's units."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from expcompile.errors import UsageError
from expcompile.plan.tasks import Task
from expcompile.runs.change import await_change, is_half_done
from expcompile.runs.folder import DamagedRunError, RunFolder, read_claim, read_status
from expcompile.runs.states import ENDED, UNKNOWN, RunStatus, State, failures, summed
from expcompile.runs.verdict import BY_ITSELF, Evidence, View
from expcompile.schedulers.local import processes, procfs
from expcompile.schedulers.slurm.commands import Job
from expcompile.schedulers.slurm.job_queue import (
    Queue,
    array_of,
    cluster_of,
    clusters_of,
    keep_endings,
    kept_endings,
    script_folder,
)

OUTLIVED = "its shell is gone, but the program lives"
_LOOKS = 4  # at a run that other commands keep changing


def status_of(run: RunFolder, strict: bool = False) -> RunStatus:
    found, damaged = statuses([run.reload()], strict)
    if damaged:
        raise damaged[0]
    return found[0]


def statuses(runs: Sequence[RunFolder], strict: bool = False) -> tuple[list[RunStatus], list[DamagedRunError]]:
    """`strict` is for the holder of the run's lock, who may start it again: a cancelled job must be gone for sure."""
    found: dict[RunFolder, RunStatus | DamagedRunError] = {}
    left = list(runs)
    for _ in range(_LOOKS):
        for run in () if strict else list(left):
            try:
                await_change(run)
            except (UsageError, DamagedRunError) as error:
                found[run] = DamagedRunError(f"{run.folder}: a retry or resume of it was interrupted, and {error}")
                left.remove(run)
        found |= _look(left, strict)
        # The files of one attempt must not be judged by the record of another.
        left = [run for run in left if not strict and (run.refresh() or is_half_done(run.folder))]
    results = [found[run] for run in runs]
    return [r for r in results if isinstance(r, RunStatus)], [r for r in results if isinstance(r, DamagedRunError)]


def _look(runs: list[RunFolder], strict: bool) -> dict[RunFolder, RunStatus | DamagedRunError]:
    """One call to squeue for each cluster. It comes first, so that the files are at least as new as its answer."""
    on_slurm = [run for run in runs if run.attempt["where"] == "slurm"]
    users = {os.getuid(), *(run.owner for run in on_slurm)}
    queues = {cluster: Queue(cluster, users) for cluster in {name for run in on_slurm for name in clusters_of(run)}}
    marked = functools.cache(procfs.marked)
    judges = [_Judge(run, queues, marked, strict) for run in runs]
    found = {judge.run: judge.status() for judge in judges}
    for queue in queues.values():
        if asking := [judge for judge in judges if queue in judge.lost]:
            endings = queue.endings({id for judge in asking for id in judge.lost[queue]})
            for judge in asking:
                own = {id: endings[id] for id in judge.lost[queue]}
                judge.endings |= own
                if not strict:
                    keep_endings(judge.run, own)
    return found | {judge.run: judge.status() for judge in judges if judge.lost}


def known_job_ids(run: RunFolder) -> list[str]:
    """With the one that its submitter did not get to record, if there is one and Slurm can tell it."""
    if not all(job["id"] for job in run.attempt["jobs"]):
        statuses([run])  # fills it in
    return run.job_ids()


class _Judge:
    """Matches a run's units with their jobs. Jobs that squeue leaves out, and that left no end, are noted in `lost`."""

    def __init__(
        self, run: RunFolder, queues: dict[str, Queue], marked: Callable[[], list[procfs.Marked]], strict: bool
    ) -> None:
        self.run, self.queues, self.marked, self.strict = run, queues, marked, strict
        self.lost: dict[Queue, set[str]] = {}
        self.origin = run.origin

    @functools.cached_property
    def cluster(self) -> str:
        """Of a job whose record names none."""
        own = cluster_of(self.run, None)
        return own if own in self.queues else min(clusters_of(self.run))

    @functools.cached_property
    def is_starting(self) -> bool:
        return bool(self.run.attempt.get("starting")) and not self.strict and self.run.is_locked()

    @functools.cached_property
    def endings(self) -> dict[str, str | None]:
        return {id: state for id, state in kept_endings(self.run).items() if state or not self.strict}

    def status(self) -> RunStatus | DamagedRunError:
        clusters = clusters_of(self.run) if self.run.attempt["where"] == "slurm" else set()
        listed = {cluster: self.queues[cluster].jobs_of(self.run) for cluster in clusters}
        for cluster in filter(None, clusters):
            for job in self.run.attempt["jobs"]:
                if not job.get("cluster") and any(array_of(id) == job["id"] for id in listed[cluster]):
                    job["cluster"] = cluster
        try:
            status = self._status()._replace(jobs=listed)
        except DamagedRunError as error:
            return error
        except (ValueError, LookupError, TypeError):
            return DamagedRunError(f"{self.run.folder}: the record or a status file is damaged")
        return status if self.origin == self.run.folder else _away_from(self.origin, status)

    def _status(self) -> RunStatus:
        run, attempt = self.run, self.run.attempt
        units, jobs = run.units(), attempt["jobs"]
        if attempt["where"] == "local":
            whole = self._local_view()
            own = read_status(run.folder)
        elif run.record["parts"][0]["mode"] == "whole":
            own = read_status(run.folder)
            whole = self._view(run.folder, own, jobs[0] if jobs else None)
        else:
            places = dict(self._places())
            shared = any(part["pack"] > 1 for part in run.record["parts"])
            states = [self._own_job(unit, shared, *places.get(unit.folder, (None, None))) for unit in units]
            return RunStatus(run, summed(run, states), states)
        overall = Evidence(run, run.folder, own, whole, False, self.strict).state()
        states = [self._within(unit, whole) for unit in units]
        is_table = run.record["kind"] == "sweep" and run.record["parts"][0]["steps"]  # unlike a shell file's loops
        if overall.state == "FAILED" and (failed := failures(states)):
            overall = overall._replace(detail=failed)
        elif overall.state == "FAILED" and is_table and all(state.state == "COMPLETED" for state in states):
            overall = overall._replace(state="COMPLETED", detail="", exit_status=None)  # they outlived their dispatcher
        return RunStatus(run, overall, states)

    def _local_view(self) -> View:
        attempt = self.run.attempt
        if attempt["host"] != procfs.HOST:
            return View(silence=f"it was started on {attempt['host']}; ask there")
        if self.is_starting or processes.shell_of(self.run):
            return View(job=Job("RUNNING", procfs.HOST))
        if self._has_orphans(self.run.folder, read_status(self.run.folder)):
            return View(job=Job("RUNNING", procfs.HOST), outlived=OUTLIVED)
        return View()

    def _has_orphans(self, folder: str, own: dict[str, str]) -> bool:
        """A program outlives a shell that is killed outright."""
        if own.get("state") in BY_ITSELF:
            return False
        return bool(procfs.started_by(self.run.paths_of(folder), self.marked()))

    def _has_died(self, folder: str, own: dict[str, str]) -> bool:
        return procfs.start_ticks(int(own["pid"])) is None and not self._has_orphans(folder, own)

    def _places(self) -> Iterator[tuple[str, tuple[dict[str, Any], int | None]]]:
        """The job that each unit was given to, and its index if that is an array."""
        for job in self.run.attempt["jobs"]:
            part = self.run.record["parts"][job["part"]]
            for row, unit in enumerate(self.run.units(job["table"] or "units.tsv")):
                yield unit.folder, (job, row // part["pack"] if part["mode"] == "array" else None)

    def _view(self, folder: str, own: dict[str, str], job: dict[str, Any] | None, task: int | None = None) -> View:
        queue = self.queues[(job and job.get("cluster")) or self.cluster]
        if job and not job["id"]:
            job["id"] = queue.unrecorded_job(self.run, job)
        id = "" if not job or not job["id"] else job["id"] if task is None else f"{job['id']}_{task}"
        written = own.get("state", "")
        if written == "COMPLETED" and own.get("job", "") != id and not job:
            return View()  # an earlier attempt finished it
        # Where several jobs came for it, the one that counts is the one that claimed it.
        is_waiting = id in queue.jobs and queue.jobs[id].state == "PENDING"
        holder = own.get("job") or ("" if is_waiting else read_claim(folder))
        id = holder if holder.replace("_", "").isdigit() else id
        found = queue.jobs.get(id)
        found = found if found and self._is_ours(found, job, written) else None
        if not written and (not found or found.state in ENDED) and self.is_starting:
            return View(job=Job("PENDING", reason="being submitted"))
        view = self._confirmed(queue, id, found, written) if job or id else View()
        is_over = not view.silence and (not found or found.state in ENDED)
        if is_over and written and self._has_orphans(folder, own):  # without cgroups, Slurm can miss some
            return View(id, Job("RUNNING", procfs.HOST), outlived=OUTLIVED)
        return view

    def _confirmed(self, queue: Queue, id: str, found: Job | None, written: str) -> View:
        """That squeue leaves a job out is not enough to say that it has ended."""
        if found or not id or queue.silence:
            return View(id, found, queue.silence)
        if written in BY_ITSELF or (written in ENDED and not self.strict):
            return View(id)
        if id not in self.endings:
            self.lost.setdefault(queue, set()).add(id)
        if (ending := self.endings.get(id)) == UNKNOWN:
            return View(id, silence="Slurm is out of reach: squeue leaves the job out, and nothing says that it ended")
        return View(id, accounted=ending or "")

    def _is_ours(self, found: Job, job: dict[str, Any] | None, written: str) -> bool:
        """Job ids come round again."""
        run, folder = self.run, script_folder(found.script)
        if folder and (folder == self.origin or run.is_at(folder)):
            return True
        if folder and (other := RunFolder.at(folder)):
            self.origin = folder if run.is_copy_of(other) else self.origin
            return run.is_copy_of(other)
        name = run.record["parts"][job["part"] if job else 0]["options"].get("job-name")
        is_by_hand = "starting" not in run.attempt  # which may have given it another name
        return found.name == name or (is_by_hand and written not in BY_ITSELF)

    def _own_job(self, unit: Task, shared: bool, job: dict[str, Any] | None, task: int | None) -> State:
        folder, own = f"{self.run.folder}/{unit.folder}", unit_status(self.run, unit)
        view = self._view(folder, own, job, task)
        return Evidence(self.run, folder, own, view, shared, self.strict).state()._replace(label=unit.label)

    def _within(self, unit: Task, view: View) -> State:
        """The state of a unit that the run's one job or shell runs."""
        folder, own = f"{self.run.folder}/{unit.folder}", unit_status(self.run, unit)
        is_here = self.run.attempt["where"] == "local" and own.get("nodes") == procfs.HOST
        if own.get("state") == "COMPLETED" and own.get("job", "") != view.id:
            view = View()  # an earlier attempt finished it
        elif is_here and view.job and own.get("state") == "RUNNING" and self._has_died(folder, own):
            view, own = View(), unit_status(self.run, unit)  # it may have ended since that was read
        return Evidence(self.run, folder, own, view, True, self.strict).state()._replace(label=unit.label)


def _away_from(origin: str, status: RunStatus) -> RunStatus:
    """For a folder that its jobs know under another path: it is the same one, a copy, or has been moved."""
    run = status.run
    if os.path.exists(origin) and os.path.samefile(origin, run.folder):
        return status
    is_copy = bool((original := RunFolder.at(origin)) and run.is_copy_of(original))

    def amended(state: State) -> State:
        if is_copy and not state.has_ended:
            return state._replace(state=UNKNOWN, detail=f"this is a copy of {origin}, which has not ended; ask there")
        if state.end is None and state.state in ("FAILED", *(["COMPLETED"] if is_copy else [])):
            detail = f"this folder was {'copied' if is_copy else 'moved'} from {origin} before the job recorded its end"
            return state._replace(state="FAILED", detail=detail)
        return state

    units = [amended(unit) for unit in status.units]
    is_summed = run.attempt["where"] == "slurm" and run.record["parts"][0]["mode"] != "whole"
    return status._replace(overall=summed(run, units) if is_summed else amended(status.overall), units=units)


def unit_status(run: RunFolder, unit: Task) -> dict[str, str]:
    """What the unit wrote, if that was with today's values. A skipped stage speaks for its shards."""
    own = read_status(f"{run.folder}/{unit.folder}")
    if own.get("fingerprint") != unit.fingerprint and unit.folder.count("/") == 2:
        own = read_status(f"{run.folder}/{os.path.dirname(unit.folder)}")
        own = own if own.get("state") == "COMPLETED" else {}
    return own if own.get("fingerprint") == unit.fingerprint else {}
