"""The status of a run and of its tasks. States have Slurm's names."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from expcompile.attempts import Job
from expcompile.phrases import counted
from expcompile.record import as_json
from expcompile.runs.code_versions import versions_run
from expcompile.runs.folder import RunFolder

BY_STATE = {
    "TIMEOUT": "time limit",
    "OUT_OF_MEMORY": "out of memory",
    "NODE_FAIL": "node failure",
    "BOOT_FAIL": "node failure",
    "PREEMPTED": "preempted",
    "DEADLINE": "deadline passed",
    "CANCELLED": "cancelled",
}
UNCONFIRMED = "UNCONFIRMED"  # its program has ended, and nothing saw how. Slurm has no name for that
ENDED = frozenset({"COMPLETED", "FAILED", UNCONFIRMED, *BY_STATE})
UNKNOWN = "UNKNOWN"
OUT_OF_REACH = "Slurm is out of reach"


class QueueEntry(NamedTuple):
    """What a scheduler lists of one job."""

    state: str
    nodes: str = ""
    reason: str = ""
    start: str = ""
    name: str = ""
    script: str = ""


class TaskStatus(NamedTuple):
    """Of one task, or of a run as a whole. `detail` is why it waits, or why it failed."""

    state: str
    folder: str
    detail: str = ""
    job: str = ""
    nodes: str = ""
    start: float | None = None
    end: float | None = None
    exit_status: int | None = None
    restarts: int = 0
    expected_start: str = ""
    label: str = ""
    earlier: float = 0  # seconds that it ran before its last restart

    @property
    def has_ended(self) -> bool:
        """Whether nothing more will run."""
        return self.state in ENDED

    @property
    def has_stopped(self) -> bool:
        """Whether it ended without finishing its work."""
        return self.has_ended and self.state != "COMPLETED"

    @property
    def is_out_of_reach(self) -> bool:
        """Whether the state is unknown because Slurm does not answer."""
        return self.state == UNKNOWN and self.detail.startswith(OUT_OF_REACH)

    @property
    def elapsed(self) -> float | None:
        """How many seconds it has run, over all restarts. None if that is not known."""
        end = self.end if self.has_ended else time.time() if self.state not in ("PENDING", UNKNOWN) else None
        return None if self.start is None or end is None else self.earlier + max(0, end - self.start)

    @property
    def elapsed_text(self) -> str:
        """The same as `H:MM:SS`."""
        seconds = int(self.elapsed or 0)
        return "" if self.elapsed is None else f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"

    @property
    def remarks(self) -> str:
        """`detail`, the expected start and the number of restarts, in one line."""
        start = f"expected start {self.expected_start}" if self.expected_start else ""
        restarts = f"restarted {counted(self.restarts, 'time')}" if self.restarts else ""
        return "; ".join(filter(None, (self.detail, start, restarts)))

    def as_json(self) -> dict[str, Any]:
        """Its fields and `elapsed`, as `expcompile status --json` prints them."""
        return {**self._asdict(), "elapsed": self.elapsed}


class RunStatus(NamedTuple):
    run: RunFolder
    overall: TaskStatus
    tasks: list[TaskStatus]  # in the order of `run.tasks()`
    jobs: Sequence[Job] = ()  # the latest attempt's, with the ids and clusters that only the queue can tell
    queued: Mapping[str, Mapping[str, QueueEntry]] = {}  # by cluster and id: all that run this folder's scripts
    origin: str = ""  # the folder that its jobs write to, if the queue knows better than the record
    silence: str = ""  # why a queue could not be asked, even if every task has recorded its end

    @property
    def rows(self) -> list[TaskStatus]:
        """The tasks to list below the run: all that are not the run itself."""
        return [task for task in self.tasks if task.folder != self.run.folder]

    @property
    def live_jobs(self) -> dict[str, list[str]]:
        """By cluster. Among them may be jobs that the record lacks."""
        live = {
            cluster: {id.partition("_")[0] for id, entry in entries.items() if entry.state not in ENDED}
            for cluster, entries in self.queued.items()
        }
        return {cluster: sorted(ids, key=int) for cluster, ids in live.items() if ids}

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(task.state for task in self.rows))

    @property
    def remarks(self) -> str:
        counts = ", ".join(f"{count:,} {state.lower()}" for state, count in self.counts.items())
        return "; ".join(filter(None, (counts, self.overall.remarks)))

    def as_json(self) -> dict[str, Any]:
        record = self.run.record
        about: dict[str, Any] = {"run": self.run.id, "name": record.name, "kind": record.kind}
        about |= {"created": record.created, "where": self.run.attempt.where}
        if versions := versions_run(self.run):
            about["different_code"] = [as_json(version) | {"tasks": count} for version, count in versions]
        tasks = {"counts": self.counts, "units": [task.as_json() for task in self.rows]}
        return about | self.overall.as_json() | tasks


def failures(tasks: list[TaskStatus]) -> str:
    """The first failure's cause, and which other tasks failed."""
    failed = [task for task in tasks if task.has_stopped and task.state != "CANCELLED"]
    if not failed:
        return ""
    others = ", ".join(task.label for task in failed[1:4]) + (f" and {len(failed) - 4} more" if failed[4:] else "")
    return f"{failed[0].label}: {failed[0].detail}" + (f"; also failed: {others}" if others else "")


def is_only_unconfirmed(tasks: list[TaskStatus]) -> bool:
    """Nothing is known to have failed, and something may have."""
    return {task.state for task in tasks} - {"COMPLETED", "CANCELLED"} == {UNCONFIRMED}


def summed(run: RunFolder, tasks: list[TaskStatus], jobs: Sequence[Job]) -> TaskStatus:
    """The status of a run whose tasks have jobs of their own."""
    states = {task.state for task in tasks}
    active = [task for task in tasks if not task.has_ended]
    if UNKNOWN in states:
        state = UNKNOWN
    elif active:
        state = "PENDING" if all(task.state == "PENDING" for task in active) else "RUNNING"
    elif states <= {"COMPLETED", "CANCELLED"}:
        state = "CANCELLED" if "CANCELLED" in states else "COMPLETED"
    else:
        state = UNCONFIRMED if is_only_unconfirmed(tasks) else "FAILED"
    first = next((task for task in tasks if task.state == state != "COMPLETED"), None)
    why = first.detail if first else ""
    start = min((task.start for task in tasks if task.start), default=0)
    return TaskStatus(
        state,
        run.folder,
        why if state == UNKNOWN else failures(tasks) or why,
        ",".join(job.id for job in jobs if job.id),
        ",".join(sorted({task.nodes for task in active or tasks if task.nodes})),
        start or None,
        max((task.end for task in tasks if task.end), default=None),
        expected_start=first.expected_start if first else "",
        earlier=max((task.earlier - (task.start - start) for task in tasks if task.start), default=0),
    )
