"""A run's jobs, summed up for each request that it made."""

from __future__ import annotations

import os
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from expcompile.phrases import counted
from expcompile.record import SavedScript
from expcompile.runs.folder import RunFolder
from expcompile.runs.states import RunStatus
from expcompile.schedulers import Notify, scheduler_named
from expcompile.schedulers.accounting import Accounted
from expcompile.usage.changes import Change, changes_for
from expcompile.usage.jobs import FAILURES, JobUsage, part_of, request_of
from expcompile.usage.samples import GpuUse, mean_busy, most


class PartUsage(NamedTuple):
    """Asked beside used, for a run, a stage, or the points that share a request. None stands for unknown.

    Of several jobs, `used` is the most that one used. Times are in seconds. Memory is in MB and, like the CPUs, for
    one node. `gpus_used` leaves out those that were idle throughout, and `gpu_busy` is a mean, in percent.
    """

    name: str
    jobs: int
    time_asked: float | None
    time_used: float | None
    memory_asked: float | None
    memory_used: float | None
    cpus_asked: float | None
    cpus_used: float | None
    gpus_asked: float | None
    gpus_used: float | None
    gpu_busy: float | None
    gpu_memory_total: float | None
    gpu_memory_used: float | None
    queue_wait: float | None  # the median


class GpuHours(NamedTuple):
    """`lost` to failures and `cancelled` are parts of `total`. None of them counts the `unmeasured` jobs."""

    total: float | None
    lost: float | None
    cancelled: float | None
    unmeasured: int


class RunUsage(NamedTuple):
    """What a run used. `parts` are of the latest start of each task; `jobs` and `gpu_hours` cover all attempts."""

    run: str
    name: str
    state: str
    where: str
    source: str | None
    parts: list[PartUsage]
    gpu_hours: GpuHours
    notes: list[str]
    changes: list[Change]
    jobs: list[JobUsage]

    def as_json(self) -> dict[str, Any]:
        """What `expcompile usage --json` prints for it."""
        data: dict[str, Any] = _plain(self)
        return data


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    return {name: _plain(item) for name, item in value._asdict().items()} if hasattr(value, "_fields") else value


def accounted(runs: Sequence[RunFolder], patience: float | None, notify: Notify) -> dict[RunFolder, list[Accounted]]:
    """Each scheduler is asked once. A run's attempts need not share one."""
    found: dict[RunFolder, list[Accounted]] = {run: [] for run in runs}
    for name in {attempt.where for run in runs for attempt in run.record.attempts}:
        own = [run for run in runs if any(attempt.where == name for attempt in run.record.attempts)]
        for run, rows in scheduler_named(name).accounting(own, patience, notify).items():
            found[run] += rows
    return found


def gpu_hours(jobs: Sequence[JobUsage]) -> GpuHours:
    known = [(job, job.gpu_hours) for job in jobs if job.gpu_hours is not None]
    if len(known) < len(jobs) and not any(job.gpus for job, _ in known):
        return GpuHours(None, None, None, len(jobs) - len(known))

    def unfinished(states: Iterable[str]) -> float:
        return sum(hours * job.unfinished for job, hours in known if job.state in states)

    total = sum(hours for _, hours in known)
    return GpuHours(total, unfinished(FAILURES), unfinished(["CANCELLED"]), len(jobs) - len(known))


def has_own_gpus(script: SavedScript, run: RunFolder, part: str) -> bool:
    """Whether a job's GPUs are those of one `launch.num_gpus`."""
    return not script.options or (script.pack == 1 and bool(part or not run.record.stages))


def summed_up(status: RunStatus, jobs: list[JobUsage], rehearsals: list[JobUsage]) -> RunUsage:
    run, record = status.run, status.run.record
    scripts = {part_of(script, record): script for script in record.scripts if script.options}
    by_part: dict[str, list[JobUsage]] = {name: [] for name in scripts}
    order = {os.path.basename(folder): len(before) for folder, before in record.stages.items()}
    for name in sorted({job.part for job in jobs if job.is_latest}, key=lambda name: (order.get(name, 0), name)):
        by_part.setdefault(name, [])
    for job in (job for job in jobs if job.part in by_part):
        by_part[job.part].append(job)
    parts, changes, notes = [], [], []
    for name, own in by_part.items():
        script, latest = scripts.get(name, SavedScript()), [job for job in own if job.is_latest and not job.was_skipped]
        states = {task.state for task in status.tasks if _is_in(run, task.folder, name)}
        parts.append(_part(name, latest, script))
        changes += changes_for(own, script.options, states == {"COMPLETED"}, has_own_gpus(script, run, name))
        notes += [f"{name}: {note}" if name else note for note in _notes(latest, parts[-1])]
    if hours := gpu_hours(rehearsals).total:
        notes.append(f"{hours:.2f} of the GPU-hours went to the rehearsal")
    everything = [*rehearsals, *jobs]
    about = run.id, record.name, status.overall.state, run.attempt.where, record.source
    return RunUsage(*about, parts, gpu_hours(everything), notes, changes, everything)


def _is_in(run: RunFolder, folder: str, part: str) -> bool:
    return (
        not (part and run.record.stages)
        or f"/stages/{part.partition('+')[0]}/" in f"{folder.removeprefix(run.folder)}/"
    )


def _part(name: str, jobs: list[JobUsage], script: SavedScript) -> PartUsage:
    request, devices = request_of(script.options), [gpu for job in jobs for gpu in job.devices]
    newest = [job for job in jobs if job.attempt == max(one.attempt for one in jobs[-1:])]  # a resume may ask for more
    whole = [job for job in jobs if len(job.devices) >= (job.gpus or 1)]
    waits = [job.waited for job in jobs if job.waited is not None]
    limit = request.time if request.time < float("inf") else 0
    return PartUsage(
        name,
        len({job.job or index for index, job in enumerate(jobs)}),
        most(job.time_limit for job in newest) or limit or None,
        most(job.seconds for job in jobs),
        most(job.memory for job in newest) or request.memory or None,
        most(job.memory_used for job in jobs),
        most(job.cpus for job in newest) or (request.cpus if "cpus-per-task" in script.options else None),
        most(job.cpus_used for job in jobs),
        most(job.gpus for job in newest) if newest else request.gpus * request.nodes if script.options else None,
        most(sum(not gpu.is_idle for gpu in job.devices) for job in whole if all(map(_is_clear, job.devices))),
        mean_busy(devices),
        most(gpu.total_memory for gpu in devices),
        most(gpu.memory for gpu in devices),
        statistics.median(waits) if waits else None,
    )


def _is_clear(gpu: GpuUse) -> bool:
    return gpu.is_idle or gpu.was_busy or gpu.has_grown


def _notes(jobs: list[JobUsage], part: PartUsage) -> Iterator[str]:
    if idle := [(job, gpus) for job in jobs if (gpus := [gpu for gpu in job.devices if gpu.is_idle])]:
        job, gpus = idle[0]
        names = ", ".join(f"GPU {gpu.number} on {gpu.node}" for gpu in gpus[:4])
        names += f" and {len(gpus) - 4} more" if gpus[4:] else ""
        verb = ("was", "were")[len(gpus) > 1]
        so_far = " so far" if job.state == "RUNNING" else ""
        others = f"; likewise in {counted(len(idle) - 1, 'more job')}" if idle[1:] else ""
        yield f"{names} {verb} asked for and never used{so_far}: idle in all {gpus[0].samples} samples{others}"
    if holding := [g for job in jobs for g in job.devices if g.samples > 1 and g.has_grown and not g.was_busy]:
        gpu = holding[0]
        yield f"GPU {gpu.number} on {gpu.node} held memory, but was busy in none of {gpu.samples} samples"
    if most(gpu.samples for job in jobs for gpu in job.devices) == 1:
        yield "the GPU figures are from one sample, taken after a second"
    if gaps := [gap for job in jobs for gap in job.gaps]:
        count = sum(bool(job.gaps) for job in jobs)
        yield f"GPU use is unknown{f' for {count} of {len(jobs)} jobs' * (count < len(jobs))}: {gaps[0]}"
    if part.memory_used is None and any(job.job and job.cpus_used is not None for job in jobs):
        yield "memory use is unknown: Slurm measures it only every 30 seconds or so"
