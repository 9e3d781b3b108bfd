"""The state of a run or of one of its units, under Slurm's names."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from expcompile.phrases import counted
from expcompile.runs.causes import BY_STATE
from expcompile.runs.code_versions import versions_run
from expcompile.runs.folder import RunFolder
from expcompile.schedulers.slurm.commands import Job

ENDED = frozenset({"COMPLETED", "FAILED", *BY_STATE})
UNKNOWN = "UNKNOWN"


class State(NamedTuple):
    """Of a whole run, or of one unit. `detail` is why it waits, or why it failed."""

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
        return self.state in ENDED

    @property
    def elapsed(self) -> float | None:
        end = self.end if self.has_ended else time.time() if self.state not in ("PENDING", UNKNOWN) else None
        return None if self.start is None or end is None else self.earlier + max(0, end - self.start)

    @property
    def elapsed_text(self) -> str:
        seconds = int(self.elapsed or 0)
        return "" if self.elapsed is None else f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"

    @property
    def remarks(self) -> str:
        start = f"expected start {self.expected_start}" if self.expected_start else ""
        restarts = f"restarted {counted(self.restarts, 'time')}" if self.restarts else ""
        return "; ".join(filter(None, (self.detail, start, restarts)))

    def as_json(self) -> dict[str, Any]:
        return {**self._asdict(), "elapsed": self.elapsed}


class RunStatus(NamedTuple):
    run: RunFolder
    overall: State
    units: list[State]
    jobs: Mapping[str, Mapping[str, Job]] = {}  # by cluster and id: all in the queue that run this folder's scripts

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(unit.state for unit in self.units))

    @property
    def remarks(self) -> str:
        counts = ", ".join(f"{count:,} {state.lower()}" for state, count in self.counts.items())
        return "; ".join(filter(None, (counts, self.overall.remarks)))

    def as_json(self) -> dict[str, Any]:
        record = self.run.record
        about = {"run": self.run.id, "name": record["name"], "kind": record["kind"], "created": record["created"]}
        units = {"counts": self.counts, "units": [unit.as_json() for unit in self.units]}
        about |= {"different_code": versions} if (versions := versions_run(self.run)) else {}
        return {**about, "where": self.run.attempt["where"], **self.overall.as_json(), **units}


def failures(units: list[State]) -> str:
    """The first failure's cause, and who else failed."""
    failed = [unit for unit in units if unit.has_ended and unit.state not in ("COMPLETED", "CANCELLED")]
    if not failed:
        return ""
    others = ", ".join(unit.label for unit in failed[1:4]) + (f" and {len(failed) - 4} more" if failed[4:] else "")
    return f"{failed[0].label}: {failed[0].detail}" + (f"; also failed: {others}" if others else "")


def summed(run: RunFolder, units: list[State]) -> State:
    """The state of a run whose units have jobs of their own."""
    states = {unit.state for unit in units}
    active = [unit for unit in units if not unit.has_ended]
    if UNKNOWN in states:
        state = UNKNOWN
    elif active:
        state = "PENDING" if all(unit.state == "PENDING" for unit in active) else "RUNNING"
    elif states <= {"COMPLETED", "CANCELLED"}:
        state = "CANCELLED" if "CANCELLED" in states else "COMPLETED"
    else:
        state = "FAILED"
    first = next((unit for unit in units if unit.state == state != "COMPLETED"), None)
    return State(
        state,
        run.folder,
        failures(units) or (first.detail if first else ""),
        ",".join(job["id"] for job in run.attempt["jobs"] if job["id"]),
        ",".join(sorted({unit.nodes for unit in active or units if unit.nodes})),
        min((unit.start for unit in units if unit.start), default=None),
        max((unit.end for unit in units if unit.end), default=None),
        expected_start=first.expected_start if first else "",
    )
