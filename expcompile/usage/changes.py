"""The settings to change, from what a request's jobs used."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from expcompile.phrases import counted
from expcompile.plan.request import ResourceRequest
from expcompile.runs.states import ENDED
from expcompile.settings.sbatch_options import setting_of
from expcompile.usage.jobs import JobUsage, request_of
from expcompile.usage.samples import most

Options = Mapping[str, str | bool]
_SEVERAL = 3  # times what was used
_NEARLY = 0.9
_ROOM = 1.5  # what is suggested, beside what was used
_LEAST_SECONDS, _LEAST_MB = 600, 1024


class Change(NamedTuple):
    """A setting to change. `is_more` if it asks for more than before."""

    key: str
    value: str
    reason: str
    is_more: bool
    part: str  # the stage, or the script of a sweep that has several
    run: str  # that gave the reason


def duration(seconds: float) -> str:
    whole = round(seconds)
    return f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}"


def size(megabytes: float) -> str:
    return f"{megabytes:.0f}M" if megabytes < 1000 else f"{megabytes / 1024:.1f}".removesuffix(".0") + "G"


def changes_for(jobs: Sequence[JobUsage], options: Options, is_whole: bool, has_own_gpus: bool) -> list[Change]:
    """`options` are the request to judge. Less is asked for only if the jobs are all of the work (`is_whole`)."""
    jobs = [job for job in jobs if not job.was_skipped]
    queued, request = [job for job in jobs if job.job and options], request_of(options)
    done = [job for job in queued if job.is_latest and job.state == "COMPLETED"] if is_whole else []
    cpus = list(_cpus(done, options, request))
    if cpus:
        request = request_of({**options, cpus[0].key.removeprefix("slurm.").replace("_", "-"): cpus[0].value})
    time = () if "signal" in options and "requeue" in options else _time(queued, bool(done), request)
    return [*time, *_memory(queued, done, options, request), *cpus, *(_gpus(jobs) if has_own_gpus else ())]


def _change(option: str, value: object, reason: str, job: JobUsage, is_more: bool = False) -> Change:
    return Change(setting_of(option), str(value), reason, is_more, job.part, job.run)


def _time_value(seconds: float) -> str:
    minutes = math.ceil(seconds / 300) * 5
    return f"{minutes}m" if minutes < 120 and minutes != 60 else f"{math.ceil(minutes / 60)}h"


def _time(jobs: list[JobUsage], is_done: bool, request: ResourceRequest) -> Iterator[Change]:
    stopped = [job for job in jobs if job.is_latest and job.state == "TIMEOUT"]
    finished = [job for job in jobs if job.is_latest and job.state == "COMPLETED" and job.seconds is not None]
    if job := max(stopped, key=lambda job: job.time_limit or job.seconds or 0, default=None):
        if (limit := job.time_limit or job.seconds) and request.time <= limit:
            reason = f"it was stopped at the time limit of {duration(limit)}"
            yield _change("time", _time_value(2 * limit), reason, job, is_more=True)
    elif job := max(finished, key=lambda job: job.seconds or 0, default=None):
        asked, longest = request.time or job.time_limit or 0, job.seconds or 0
        needed = _time_from_the_start(jobs)
        enough = max(_LEAST_SECONDS, _ROOM * needed)
        limit_text = "there is no limit" if math.isinf(asked) else f"the limit is {duration(asked)}"
        if asked and longest > _NEARLY * asked:
            reason = f"it took {duration(longest)}, and {limit_text}"
            yield _change("time", _time_value(_ROOM * longest), reason, job, is_more=True)
        elif is_done and asked >= max(_SEVERAL * needed, 2 * enough) and not math.isinf(needed):
            reason = f"it took {duration(needed)}, and {limit_text}"
            yield _change("time", _time_value(enough), reason, job)


def _time_from_the_start(jobs: list[JobUsage]) -> float:
    """A job that follows an unfinished one may have gone on from its checkpoint, so their times add up."""
    spent: dict[tuple[str, int, bool, str], float] = {}
    for job in jobs:
        key = job.run, job.attempt, job.is_latest, job.job
        spent[key] = spent.get(key, 0) + (math.inf if job.seconds is None else job.seconds)
    longest: dict[tuple[str, int, bool], float] = {}
    for (run, attempt, is_latest, _), seconds in spent.items():
        turn = run, 0 if is_latest else attempt, is_latest
        longest[turn] = max(longest.get(turn, 0), seconds)
    return max(sum(seconds for turn, seconds in longest.items() if turn[0] == run) for run in {job.run for job in jobs})


def _memory(jobs: list[JobUsage], done: list[JobUsage], options: Options, request: ResourceRequest) -> Iterator[Change]:
    shares = {"mem-per-cpu": request.cpus, "mem-per-gpu": request.gpus or 1}
    option = next((option for option in shares if option in options), "mem")

    def change(megabytes: float, reason: str, job: JobUsage, is_more: bool = False) -> Change:
        each = megabytes / shares.get(option, 1)
        value = f"{math.ceil(each / 1024)}G" if each > 512 else f"{math.ceil(each / 100) * 100}M"
        return _change(option, value, reason, job, is_more)

    killed = [job for job in jobs if job.is_latest and job.state == "OUT_OF_MEMORY" and job.memory]
    if job := max(killed, key=lambda job: job.memory or 0, default=None):
        if request.memory <= (had := job.memory or 0) and options.get("mem") != "0":
            yield change(2 * had, f"it ran out of memory with {size(had)}", job, is_more=True)
    elif request.memory and (job := max(jobs, key=lambda job: job.memory_used or 0, default=None)) and job.memory_used:
        enough = max(_LEAST_MB, _ROOM * job.memory_used)
        reason = f"it used {size(job.memory_used)}, and the limit is {size(request.memory)}"
        # Slurm may count shared pages twice, or a cache. A job that lived within this limit needs no more.
        if job.memory_used > request.memory and (job.memory or 0) > request.memory:
            yield change(enough, reason, job, is_more=True)
        elif _all_known([one.memory_used for one in done]) and request.memory >= 2 * enough:
            yield change(enough, reason, job)


def _all_known(values: list[float | None]) -> bool:
    return bool(values) and None not in values


def _cpus(done: list[JobUsage], options: Options, request: ResourceRequest) -> Iterator[Change]:
    option = next((option for option in ("cpus-per-task", "cpus-per-gpu") if option in options), None)
    if not option or not str(options[option]).isdigit() or not _all_known([job.cpus_used for job in done]):
        return
    job, given = max(done, key=lambda job: job.cpus_used or 0), int(options[option])
    used = job.cpus_used or 0
    enough = max(_ROOM * used, 2 * request.gpus, 1)  # for each GPU, a process and one that loads its data
    if "mem" not in options and "mem-per-gpu" not in options:  # then fewer CPUs come with less memory
        if not _all_known([one.memory_used and one.memory for one in done]):
            return
        each = request.memory / request.cpus or (job.memory or 0) / (job.cpus or request.cpus)
        enough = max(enough, _ROOM * (most(one.memory_used for one in done) or 0) / each)
    value = math.ceil(enough * given / request.cpus)
    if request.cpus >= _SEVERAL * used and given >= 2 * value and request.cpus > 2:
        reason = f"it kept {used:.1f} of {request.cpus} CPUs busy, on average"
        yield _change(option, value, reason, job)


def _gpus(jobs: list[JobUsage]) -> Iterator[Change]:
    """A job that failed may not have got as far as its GPUs."""
    latest = [job for job in jobs if job.is_latest]
    if not all(job.state in ENDED for job in latest):
        return
    ended = [job for job in latest if job.state in ("COMPLETED", "TIMEOUT")]
    if not ended or any(not job.gpus or len(job.devices) < job.gpus for job in ended):
        return
    nodes = ([gpu.node for gpu in job.devices if not gpu.is_idle] for job in latest)
    used, job = max((names.count(name) for names in nodes for name in names), default=0), ended[-1]
    if used < (asked := (job.gpus or 0) // job.nodes):
        each = " on each node" if job.nodes > 1 else ""
        reason = (
            f"it never used {asked - used} of its {counted(asked, 'GPU')}" if asked > 1 else "it never used its GPU"
        )
        yield Change("launch.num_gpus", str(used), reason + each, False, job.part, job.run)
