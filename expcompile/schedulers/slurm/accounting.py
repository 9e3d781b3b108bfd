"""What sacct knows of runs' jobs. That of a job that has ended is kept in its run folder, since sites purge it."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from expcompile.attempts import Attempt, Job
from expcompile.errors import SlurmError, UsageError
from expcompile.files import read_text, write_atomic
from expcompile.runs.folder import RunFolder
from expcompile.runs.states import ENDED
from expcompile.schedulers import Notify
from expcompile.schedulers.accounting import USAGE, Accounted
from expcompile.schedulers.slurm import commands
from expcompile.schedulers.slurm.job_queue import array_of, cluster_of

_KEPT = f"{USAGE}/sacct.json"
_FIELDS = "JobID,UID,State,Submit,Eligible,Start,End,ElapsedRaw,TimelimitRaw,AllocTRES,TotalCPU,MaxRSS,TRESUsageInTot"
_FINAL = ENDED - {"NODE_FAIL", "BOOT_FAIL", "PREEMPTED"}  # after the others, Slurm may start the job again
_IDS_A_CALL = 500
_CLOCKS_DIFFER = 300  # seconds


class _Entry(NamedTuple):
    job: dict[str, str]
    steps: list[dict[str, str]]


def accounted(runs: Sequence[RunFolder], patience: float | None, notify: Notify) -> dict[RunFolder, list[Accounted]]:
    known = {run: _kept(run) for run in runs}
    wanted: dict[str, list[tuple[RunFolder, Attempt, Job]]] = {}
    for run in runs if patience != 0 else ():
        for attempt in run.record.attempts:
            for job in (job for job in attempt.jobs if job.id and job.id not in known[run]):
                wanted.setdefault(cluster_of(run, job), []).append((run, attempt, job))
    final: dict[RunFolder, dict[str, list[Accounted]]] = {}
    for cluster, jobs in wanted.items():
        try:
            entries = _ask(sorted({job.id for _, _, job in jobs}), cluster, patience)
        except SlurmError as error:
            notify(f"sacct gave no figures: {str(error).splitlines()[-1]}")
            continue
        for run, attempt, job in jobs:
            own = list(_own(entries.get(job.id, []), run, attempt))
            rows = [_figures(entry) for entry in own if entry.job["AllocTRES"] and entry.job["Start"].isdigit()]
            if _is_final(own):
                final.setdefault(run, dict(known[run]))[job.id] = rows
            known[run][job.id] = rows
    for run, kept in final.items():
        with contextlib.suppress(OSError, UsageError):
            if not os.path.isdir(f"{run.folder}/{USAGE}"):
                os.mkdir(f"{run.folder}/{USAGE}")  # which fails if the run has just been moved or deleted
            write_atomic(f"{run.folder}/{_KEPT}", json.dumps(kept))
    return {run: [row for rows in by_id.values() for row in rows] for run, by_id in known.items()}


def _kept(run: RunFolder) -> dict[str, list[Accounted]]:
    try:
        data = json.loads(read_text(f"{run.folder}/{_KEPT}") or "{}")
        return {id: [Accounted(*row) for row in rows] for id, rows in data.items()}
    except (ValueError, TypeError, AttributeError):
        return {}


def _ask(ids: list[str], cluster: str, patience: float | None) -> dict[str, list[_Entry]]:
    """By job, or array. A job that was requeued has an entry for each start."""
    command = ["sacct", "--noheader", "--parsable2", "--duplicates", "--noconvert", f"--format={_FIELDS}"]
    command += [f"--clusters={cluster}"] if cluster else []
    environment = {name: value for name, value in commands.clean_environment().items() if name != "SLURM_CLUSTERS"}
    names, found = _FIELDS.split(","), dict[str, list[_Entry]]()
    for first in range(0, len(ids), _IDS_A_CALL):
        jobs = f"--jobs={','.join(ids[first : first + _IDS_A_CALL])}"
        text = commands.call([*command, jobs], environment | {"SLURM_TIME_FORMAT": "%s"}, patience).stdout
        for cells in (line.split("|") for line in text.splitlines() if line.count("|") == len(names) - 1):
            id, _, step = cells[0].partition(".")
            row, entries = dict(zip(names, cells, strict=True)), found.setdefault(array_of(id), [])
            row["State"] = row["State"].partition(" ")[0]  # CANCELLED by 1000
            if not step:
                entries.append(_Entry(row, []))
            elif entries and entries[-1].job["JobID"] == id:
                entries[-1].steps.append(row)
    return found


def _own(entries: list[_Entry], run: RunFolder, attempt: Attempt) -> Iterator[_Entry]:
    """Job ids come round again: ours is the first that had not ended when the attempt began."""
    ended = set()
    with contextlib.suppress(OSError):
        users = {str(os.stat(run.folder).st_uid), str(os.getuid())}
        for entry in sorted(entries, key=lambda entry: _number(entry.job["Submit"]) or 0):
            job = entry.job
            is_older = (_number(job["End"]) or attempt.started) < attempt.started - _CLOCKS_DIFFER
            if job["UID"] in users and not is_older and job["JobID"] not in ended:
                ended |= {job["JobID"]} if job["State"] in _FINAL else set()
                yield entry


def _is_final(entries: list[_Entry]) -> bool:
    """A job's end can reach the database before its steps, its eligible time and its place in an array."""
    last = {entry.job["JobID"]: entry for entry in entries}.values()
    return bool(last) and all(
        job["State"] in _FINAL
        and (not job["AllocTRES"] or (steps and job["Eligible"].isdigit()))
        and all(step["State"] in ENDED for step in steps)
        for job, steps in last
    )


def _figures(entry: _Entry) -> Accounted:
    job, given = entry.job, _amounts(entry.job["AllocTRES"])
    nodes, start, eligible = int(given.get("node", 1)), float(job["Start"]), _number(job["Eligible"])
    gpus = [count for name, count in given.items() if re.fullmatch("gres/(gpu|dcu|npu)", name)]
    peak = max((_peak_memory(step) for step in entry.steps), default=0)
    is_out_of_memory = job["State"] == "FAILED" and any(step["State"] == "OUT_OF_MEMORY" for step in entry.steps)
    is_whole = bool(entry.steps) and all(step["State"] in ENDED for step in entry.steps)  # only then is CPU time known
    limit = _number(job["TimelimitRaw"])
    return Accounted(
        job["JobID"],
        start,
        "OUT_OF_MEMORY" if is_out_of_memory else job["State"],
        _number(job["ElapsedRaw"]),
        max(0, start - eligible) if eligible else None,
        limit and limit * 60,
        nodes,
        int(sum(gpus)) if gpus else None,  # a site need not account for them
        given.get("cpu", 0) / nodes or None,
        given.get("mem", 0) / 2**20 / nodes or None,
        (_cpu_seconds(job["TotalCPU"]) or None) if is_whole else None,
        peak / 2**20 or None,
    )


def _peak_memory(step: dict[str, str]) -> float:
    """On one node. MaxRSS is of the largest task alone."""
    nodes = _amounts(step["AllocTRES"]).get("node") or 1
    return max(_bytes(step["MaxRSS"]), _amounts(step["TRESUsageInTot"]).get("mem", 0) / nodes)


def _number(text: str) -> float | None:
    return float(text) if text.isdigit() else None


def _bytes(text: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGTP]?)", text)
    return float(found[1]) * 1024.0 ** " KMGTP".index(found[2] or " ") if found else 0


def _amounts(tres: str) -> dict[str, float]:
    return {name: _bytes(value) for name, _, value in (item.partition("=") for item in tres.split(","))}


def _cpu_seconds(text: str) -> float:
    """From `[D-][HH:]MM:SS[.mmm]`."""
    found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)", text)
    return (
        sum(float(n or 0) * unit for n, unit in zip(found.groups(), (86400, 3600, 60, 1), strict=True)) if found else 0
    )
