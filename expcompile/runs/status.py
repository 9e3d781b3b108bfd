"""The status of runs: asking Slurm or the kernel once, and matching the answers with each run's units."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

from expcompile.errors import SlurmError, UsageError
from expcompile.plan.unit import Unit
from expcompile.runs import processes, slurm
from expcompile.runs.folder import DamagedRunError, Run, read_status, read_text, write_whole
from expcompile.runs.slurm import Job
from expcompile.runs.states import ENDED, RunStatus, State, failures, summed
from expcompile.runs.verdict import Evidence, View


def status_of(run: Run) -> RunStatus:
    found, damaged = statuses([run.reload()])
    if damaged:
        raise damaged[0]
    return found[0]


def statuses(runs: Sequence[Run]) -> tuple[list[RunStatus], list[DamagedRunError]]:
    """One call to squeue for all of them. It comes first, so that the files are at least as new as its answer."""
    on_slurm = [run for run in runs if run.attempt["where"] == "slurm"]
    queue: dict[str, Job] = {}
    silence = ""
    if on_slurm:
        users = {
            os.stat(place).st_uid for place in {os.path.dirname(run.folder): run.folder for run in on_slurm}.values()
        }
        clusters = {job.get("cluster", "") for run in on_slurm for job in run.attempt["jobs"]}
        try:
            queue = slurm.queue({os.getuid(), *users}, clusters)
        except SlurmError as error:
            silence = f"Slurm is out of reach: {str(error).splitlines()[-1]}"
    found, damaged = [], []
    lost: dict[str, Run] = {}
    for run in runs:
        try:
            found.append(_Judge(run, queue, silence, lost).status())
        except DamagedRunError as error:
            damaged.append(error)
        except (ValueError, LookupError, TypeError):
            damaged.append(DamagedRunError(f"{run.folder}: the record or a status file is damaged"))
    if lost:
        ended, asked = _settle(lost), set(lost.values())
        found = [_Judge(s.run, ended | queue, "", {}).status() if s.run in asked else s for s in found]
    return found, damaged


def _settle(lost: dict[str, Run]) -> dict[str, Job]:
    """Asks sacct about jobs that squeue has forgotten and that left no end of their own, and keeps the answers."""
    try:
        known = slurm.accounting({id.partition("_")[0] for id in lost})
    except SlurmError:
        return {}
    states = {id: known.get(id) or known.get(id.partition("_")[0] + "_", "") for id in lost}
    for run in set(lost.values()):
        answers = {id: state for id, state in states.items() if lost[id] is run and state in (*ENDED, "")}
        with contextlib.suppress(UsageError):
            write_whole(f"{run.folder}/ended.json", json.dumps(_settled(run) | answers))
    return {id: Job(state, script=f"{lost[id].folder}/") for id, state in states.items() if state in ENDED}


def _settled(run: Run) -> dict[str, str]:
    try:
        return dict(json.loads(read_text(f"{run.folder}/ended.json") or "{}"))
    except (ValueError, TypeError):
        return {}


def unrecorded_job(run: Run, queue: dict[str, Job]) -> str | None:
    """The id of a job that runs one of this folder's scripts, but whose submitter did not get to record it."""
    ours = {id.partition("_")[0] for id, job in queue.items() if job.script.startswith(f"{run.folder}/")}
    return min(ours - set(run.job_ids()), key=int, default=None)


def known_job_ids(run: Run) -> list[str]:
    """With the one that its submitter did not get to record, if there is one and Slurm can tell it."""
    if not all(job["id"] for job in run.attempt["jobs"]):
        statuses([run])  # fills it in
    return run.job_ids()


class _Judge:
    """Matches a run's units with their jobs. Jobs that only sacct could tell about are noted in `lost`."""

    def __init__(self, run: Run, queue: dict[str, Job], silence: str, lost: dict[str, Run]) -> None:
        self.run, self.queue, self.silence, self.lost = run, queue, silence, lost
        self.settled: dict[str, str] | None = None

    def status(self) -> RunStatus:
        run, attempt = self.run, self.run.attempt
        units, jobs = run.units(), attempt["jobs"]
        if attempt["where"] == "local":
            whole = self._local_view()
        elif run.record["parts"][0]["mode"] == "whole":
            whole = self._view(jobs[0] if jobs else None)
        else:
            views = dict(self._unit_views())
            absent = self._view(None)
            shared = any(part["pack"] > 1 for part in run.record["parts"])
            states = [self._unit(unit, views.get(unit.folder, absent), shared) for unit in units]
            return RunStatus(run, summed(run, states), states)
        overall = Evidence(run, run.folder, read_status(run.folder), whole, False, self._accounted).state()
        states = [self._unit(unit, whole, shared=True) for unit in units]
        if overall.state == "FAILED" and (failed := failures(states)):
            overall = overall._replace(detail=failed)
        return RunStatus(run, overall, states)

    def _local_view(self) -> View:
        attempt = self.run.attempt
        pid = attempt.get("pid") or int(read_status(self.run.folder).get("pid", 0))
        if attempt["host"] != processes.HOST:
            return View(silence=f"it was started on {attempt['host']}; ask there")
        alive = processes.is_alive(pid, attempt["started"]) if pid else self._is_starting()
        return View(job=Job("RUNNING", processes.HOST) if alive else None)

    def _is_starting(self) -> bool:
        """Whether its launch is under way, or was when the record was read."""
        if not self.run.attempt.get("starting"):
            return False
        return self.run.is_locked() or not Run(self.run.folder).attempt.get("starting")

    def _view(self, job: dict[str, Any] | None, task: int | None = None) -> View:
        if job and not job["id"]:
            job["id"] = unrecorded_job(self.run, self.queue)
        if not job or not job["id"]:
            starting = Job("PENDING", reason="being submitted") if self._is_starting() else None
            return View(job=starting, silence=self.silence if job else "")
        id = job["id"] if task is None else f"{job['id']}_{task}"
        found = self.queue.get(id)
        # Job ids come round again.
        name = self.run.record["parts"][job["part"]]["options"].get("job-name")
        is_ours = found and (
            found.name == name or found.script.startswith(self.run.folder) or "starting" not in self.run.attempt
        )
        return View(id, found if is_ours else None, self.silence)

    def _unit_views(self) -> Iterator[tuple[str, View]]:
        for job in self.run.attempt["jobs"]:
            part = self.run.record["parts"][job["part"]]
            for row, unit in enumerate(self.run.units(job["table"] or "units.tsv")):
                yield unit.folder, self._view(job, row // part["pack"] if part["mode"] == "array" else None)

    def _unit(self, unit: Unit, view: View, shared: bool) -> State:
        folder = f"{self.run.folder}/{unit.folder}"
        own = unit_status(self.run, unit)
        if own.get("state") == "COMPLETED" and own.get("job", "") != view.id:
            view = View()  # an earlier attempt finished it
        return Evidence(self.run, folder, own, view, shared, self._accounted).state()._replace(label=unit.label)

    def _accounted(self, id: str) -> str | None:
        if self.settled is None:
            self.settled = _settled(self.run)
        if id not in self.settled:
            self.lost[id] = self.run
        return self.settled.get(id) or None


def unit_status(run: Run, unit: Unit) -> dict[str, str]:
    """What the unit wrote, if that was with today's values. A skipped stage speaks for its shards."""
    own = read_status(f"{run.folder}/{unit.folder}")
    if own.get("fingerprint") != unit.fingerprint and unit.folder.count("/") == 2:
        own = read_status(f"{run.folder}/{os.path.dirname(unit.folder)}")
        own = own if own.get("state") == "COMPLETED" else {}
    return own if own.get("fingerprint") == unit.fingerprint else {}
