"""Each job that a run has had, over all its attempts: the scheduler's figures, filled in with the run's own."""

from __future__ import annotations

import glob
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from expcompile.attempts import Attempt
from expcompile.diagnosis.logs import state_in_log
from expcompile.plan.gres import resources
from expcompile.plan.request import ResourceRequest, read_request
from expcompile.record import RunRecord, SavedScript
from expcompile.runs.change import OLD_OUTPUT
from expcompile.runs.folder import STATUS, RunFolder, StatusFile, read_status
from expcompile.runs.states import ENDED, UNKNOWN, RunStatus, TaskStatus
from expcompile.schedulers.accounting import Accounted
from expcompile.usage.samples import GpuUse, Sample, joined, most, read_samples

FAILURES = ENDED - {"COMPLETED", "CANCELLED"}
_TASK_FOLDERS = (".", "points/*", "stages/*", "stages/*/worker_*", "points/*/stages/*", "points/*/stages/*/worker_*")
_POLL_SECONDS = 30  # Slurm's default for JobAcctGatherFrequency


class JobUsage(NamedTuple):
    """One start of a Slurm job, or of a task on this machine. What was not measured is None. Memory is in MB."""

    run: str
    attempt: int
    part: str  # a stage, or one of a sweep's several scripts
    job: str
    state: str
    is_latest: bool  # nothing has been started in its place
    start: float
    seconds: float | None
    waited: float | None
    time_limit: float | None
    nodes: int
    gpus: int | None
    cpus: float | None  # on each node, like the next three
    cpus_used: float | None
    memory: float | None
    memory_used: float | None
    devices: list[GpuUse]
    unfinished: float  # the share of its time that went to tasks that did not complete
    gaps: list[str]  # why a figure is unknown
    was_skipped: bool

    @property
    def gpu_hours(self) -> float | None:
        if self.gpus == 0:
            return 0
        return None if self.gpus is None or self.seconds is None else self.gpus * self.seconds / 3600


class _Start(NamedTuple):
    """A status.txt, of this attempt or an earlier one."""

    task: str
    folder: str
    own: StatusFile
    now: TaskStatus | None  # what the scheduler makes of it, if it was asked
    is_latest: bool

    @property
    def state(self) -> str:
        if self.now:
            return self.now.state
        return self.own.state if self.own.end else UNKNOWN if self.is_latest else "FAILED"

    @property
    def end(self) -> float | None:
        return self.own.end or (time.time() if self.state in ("RUNNING", "COMPLETING") else None)


def part_of(script: SavedScript, record: RunRecord) -> str:
    if record.stages and script.mode != "whole":
        return script.file.removeprefix("submit_").removesuffix(".sh")
    return script.file if record.scripts[1:] else ""


def jobs_of(run: RunFolder, accounted: Sequence[Accounted], status: RunStatus | None) -> list[JobUsage]:
    """Oldest first. Without a `status`, it is unknown whether a task that has recorded no end still runs."""
    starts, samples = list(_starts(run, status)), read_samples(run.folder)
    local = _local_jobs(run, [start for start in starts if not start.own.job], samples, accounted)
    return sorted([*local, *_slurm_jobs(run, starts, samples, accounted)], key=lambda job: job.start)


def _starts(run: RunFolder, status: RunStatus | None) -> Iterator[_Start]:
    now = {task.folder: task for task in (*status.tasks, *[status.overall] * run.has_one_job)} if status else {}
    old = [f"{os.path.dirname(run.folder)}/{OLD_OUTPUT}/{run.id}-{n}" for n in range(1, len(run.record.attempts))]
    for root in (run.folder, *old):
        for task in (found for pattern in _TASK_FOLDERS for found in glob.glob(pattern, root_dir=root)):
            folder, task = os.path.normpath(f"{root}/{task}"), "" if task == "." else task
            for path in (f"{folder}/{STATUS}", *glob.glob(f"{glob.escape(folder)}/attempts/*/{STATUS}")):
                place = os.path.dirname(path)
                if (own := read_status(place)).start:
                    verdict = now.get(place)
                    is_latest = root == run.folder and place == folder
                    yield _Start(task, place, own, verdict if verdict and verdict.start else None, is_latest)


def _grouped(items: Sequence[Sample], key: str) -> dict[str, list[Sample]]:
    found: dict[str, list[Sample]] = {}
    for item in items:
        found.setdefault(getattr(item, key), []).append(item)
    return found


def _local_jobs(
    run: RunFolder, starts: list[_Start], samples: list[Sample], accounted: Sequence[Accounted]
) -> Iterator[JobUsage]:
    tasks, by_task = {task.folder: task for task in run.tasks()}, _grouped(samples, "task")
    parents = {os.path.dirname(start.task) for start in starts} | ({""} - tasks.keys())
    has_gpus = any(sample.gpus for sample in samples)  # `num_gpus` is 1 by default, even on a laptop
    later: dict[str, float] = {}
    for start in sorted(starts, key=lambda start: (start.own.start, start.is_latest, start.folder), reverse=True):
        if start.task in parents and start.task not in tasks:
            continue
        began, task = start.own.start or 0, tasks.get(start.task) or next(iter(tasks.values()), None)
        own = [s for s in by_task.get(start.task, ()) if began <= s.start < later.get(start.task, float("inf"))]
        later[start.task] = began
        number = max((n for n, one in enumerate(run.record.attempts) if int(one.started) <= began), default=0)
        attempt = run.record.attempts[number]
        began = next((sample.start for sample in own if sample.was_pinned), began)  # it may have waited for its GPUs
        nodes = len({sample.node for sample in own}) or 1
        gpus = int(task.gpus) if task and task.gpus else (attempt.compiled_as or run.record).gpus
        whole = next((row for row in accounted if row.start == attempt.started and not start.task), Accounted("", 0))
        row = whole._replace(
            start=began,
            state=start.state,
            seconds=start.end and max(0, start.end - began),
            waited=None if task and task.after else max(0, began - int(attempt.started)),
            nodes=nodes,
            gpus=gpus and (gpus * nodes if has_gpus else None),
        )
        part = start.task.partition("stages/")[2].partition("/")[0]
        yield _job(run, number, part, row, own, [start])


def _slurm_jobs(
    run: RunFolder, starts: list[_Start], samples: list[Sample], accounted: Sequence[Accounted]
) -> Iterator[JobUsage]:
    rows: dict[str, list[Accounted]] = {}
    by_job: dict[str, list[_Start]] = {}
    for row in accounted:
        rows.setdefault(row.job, []).append(row)
    for start in starts:
        by_job.setdefault(start.own.job, []).append(start)
    submitted, sampled = _submitted(run), _grouped(samples, "job")
    for id in filter(None, rows | by_job):
        if not (found := submitted.get(id.partition("_")[0])):
            continue
        number, attempt, script, part, has_waited_for_others = found
        if script.mode == "array" and "_" not in id:
            continue  # for a moment, sacct can show a task without its index
        own, known = by_job.get(id, []), sorted(rows.get(id, []), key=lambda row: row.start)
        recorded = _as_recorded(run, id, own, None if has_waited_for_others else attempt) if own else None
        if recorded and not known:
            known = [recorded]
        elif recorded and recorded.state in ENDED and known[-1].state == "RUNNING":  # the database lags
            known[-1] = known[-1]._replace(state=recorded.state, seconds=recorded.seconds)
        for row, following in zip(known, [*known[1:], None], strict=True):
            until = following.start if following else float("inf")
            within = [s for s in sampled.get(id, ()) if (row is known[0] or row.start <= s.start) and s.start < until]
            job = _job(run, number, part, _with_request(row, script), within, [] if following else own)
            is_latest = any(start.is_latest for start in own) if own else attempt is run.attempt
            yield job._replace(is_latest=is_latest)


def _submitted(run: RunFolder) -> dict[str, tuple[int, Attempt, SavedScript, str, bool]]:
    """By job id. A resume replaces the scripts, and keeps the old ones' record with the attempt before it."""
    found, record = {}, run.record
    for number, attempt in reversed(list(enumerate(run.record.attempts))):
        record = attempt.compiled_as or record
        for job in (job for job in attempt.jobs if job.script < len(record.scripts)):
            script = record.scripts[job.script]
            is_unknown = bool(job.after or attempt.by_hand or script.max_parallel)
            found[job.id] = number, attempt, script, part_of(script, record), is_unknown
    return found


def _as_recorded(run: RunFolder, id: str, starts: list[_Start], attempt: Attempt | None) -> Accounted:
    """For want of sacct. The wait is known only for a job that could have started when its `attempt` did."""
    first = min(starts, key=lambda start: (bool(start.task), start.state == "COMPLETED"))
    began, ends = min(start.own.start or 0 for start in starts), [start.end for start in starts]
    state = next((start.state for start in starts if start.state not in ENDED and first.task), first.state)
    if state != "COMPLETED" and not first.now:
        log = f"{first.folder}/log" if not first.task else f"{run.folder}/slurm/{id}"
        state = state_in_log(log, began - 1 if first.own.restarts else 0) or state
    end = first.end if not first.task else None if None in ends else most(ends)
    waited = max(0, began - int(attempt.started)) if attempt and not first.own.restarts else None
    return Accounted(id, began - first.own.earlier, state, end and first.own.earlier + end - began, waited)


def request_of(options: Mapping[str, str | bool]) -> ResourceRequest:
    return read_request(options, sum(one.amount for one in resources(str(options.get("gres"))) if one.name == "npu"))


def _with_request(row: Accounted, script: SavedScript) -> Accounted:
    request = request_of(script.options)
    has_cpus = any(option in script.options for option in ("cpus-per-task", "cpus-per-gpu", "mincpus"))
    nodes = row.nodes or request.nodes
    is_polled = (row.seconds or 0) >= _poll_seconds(script.options)  # before that, Slurm has seen only the start
    return row._replace(
        time_limit=row.time_limit or (request.time if 0 < request.time < float("inf") else None),
        nodes=nodes,
        gpus=row.gpus or request.gpus * nodes,
        cpus=row.cpus or (request.cpus if has_cpus else None),
        memory=row.memory or request.memory or None,
        peak_memory=row.peak_memory if is_polled else None,
    )


def _poll_seconds(options: Mapping[str, str | bool]) -> float:
    given = (item.removeprefix("task=") for item in str(options.get("acctg-freq", "")).split(","))
    return next((int(item) or float("inf") for item in given if item.isdigit()), _POLL_SECONDS)


def _job(run: RunFolder, number: int, part: str, row: Accounted, samples: list[Sample], own: list[_Start]) -> JobUsage:
    nodes, devices = row.nodes or 1, joined(gpu for sample in samples for gpu in sample.gpus)
    end = row.start + (row.seconds or 0)
    is_seen = any(end - sample.start < 2 * sample.seconds + 10 for sample in samples)  # a slow tool is seldom called
    cpus_used, memory_used = _sampled_load(samples if is_seen else [])
    if row.cpu_seconds is not None and row.seconds:
        cpus_used = row.cpu_seconds / row.seconds / nodes
    # On this machine the kernel's figure is of the largest process alone.
    memory_used = (row.peak_memory or memory_used) if row.job else most([row.peak_memory, memory_used])
    gaps = [sample.gap for sample in samples if sample.gap]
    if row.gpus != 0 and not samples:
        gaps.append("the program was too short to sample, or its script has no sampler (`launch.sample_usage`)")
    return JobUsage(
        run.id,
        number + 1,
        part,
        row.job,
        row.state,
        any(start.is_latest for start in own),
        row.start,
        row.seconds,
        row.waited,
        row.time_limit,
        nodes,
        row.gpus,
        row.cpus,
        cpus_used,
        row.memory,
        memory_used,
        devices,
        _unfinished(row, own),
        list(dict.fromkeys(gaps)),
        bool(own) and all(start.own.cause.startswith("skipped") for start in own),
    )


def _sampled_load(samples: list[Sample]) -> tuple[float | None, float | None]:
    """The CPUs at work on a node on average, and the fullest node's memory. Tasks that overlap add up."""
    tasks = {(sample.node, sample.task): sample for sample in sorted(samples, key=lambda sample: sample.seconds)}
    known = [sample for sample in tasks.values() if sample.memory]
    if not known:
        return None, None
    span = max(s.start + s.seconds for s in known) - min(s.start for s in known)
    cpus = sum(s.cpu_seconds or 0 for s in known) / max(span, 1) / len({s.node for s in known})
    return cpus, max(
        sum(other.memory or 0 for other in on_node if other.start <= sample.start <= other.start + other.seconds)
        for on_node in _grouped(known, "node").values()
        for sample in on_node
    )


def _unfinished(row: Accounted, starts: list[_Start]) -> float:
    """Packed points, and the stages of one allocation, fail one by one."""
    if row.state == "COMPLETED":
        return 0
    parents, end = {"", *(os.path.dirname(start.task) for start in starts)}, row.start + (row.seconds or 0)
    inner = [start for start in starts if start.task not in parents]
    spent = [(max(1, (start.end or end) - (start.own.start or 0)), start.state != "COMPLETED") for start in inner]
    return sum(seconds for seconds, is_lost in spent if is_lost) / sum(seconds for seconds, _ in spent) if spent else 1
