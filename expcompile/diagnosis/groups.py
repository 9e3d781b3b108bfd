"""A run's failures, grouped by cause, with the settings that a group's points share."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from expcompile.diagnosis.tasks import Cause, diagnose
from expcompile.runs.folder import RunFolder, read_status
from expcompile.runs.states import TaskStatus

_VARYING = re.compile(r"^rank \d+( on \S+)?: |^preflight: \S+ |points/\w+|0x\w+|\d[\d.e+-]*")


class Failure(NamedTuple):
    """Tasks that failed in the same way. `cause` is that of the first.

    `shared` has their values of each swept key that sets them apart. `passed` points have such values and completed.
    """

    cause: Cause
    tasks: list[TaskStatus]
    shared: dict[str, list[Any]]
    passed: int = 0

    def as_json(self) -> dict[str, Any]:
        """What `expcompile why --json` prints for it."""
        tasks = [{"label": task.label, "folder": task.folder, "state": task.state} for task in self.tasks]
        cause = {key: list(value) if isinstance(value, tuple) else value for key, value in self.cause._asdict().items()}
        return {**cause, "tasks": tasks, "shared": self.shared, "passed": self.passed}


def cause_of(run: RunFolder, task: TaskStatus) -> Cause:
    return diagnose(task.folder, read_status(task.folder), task.state, run, task.detail)


def likeness(cause: Cause) -> tuple[str, str]:
    """The same for two failures that differ only in their rank, node and numbers."""
    if cause.kind not in ("exception", "unknown", "setup", "preflight"):
        return cause.kind, ""
    return cause.kind, _VARYING.sub("", cause.summary)


def failures_of(run: RunFolder, overall: TaskStatus, tasks: Sequence[TaskStatus]) -> list[Failure]:
    """The largest group comes first."""
    failed = [task for task in tasks if task.has_stopped and task.state != "CANCELLED"]
    groups = defaultdict[tuple[str, str], list[tuple[Cause, TaskStatus]]](list)
    for task in failed or [overall] * overall.has_stopped:
        cause = cause_of(run, task)
        groups[likeness(cause)].append((cause, task))
    values = {
        run.folder_of(task): {key: json.dumps(value) for key, value in task.params.items()}
        for task in run.tasks()
        if not task.parent
    }
    completed = [values.get(task.folder, {}) for task in tasks if task.state == "COMPLETED"]
    found = []
    for members in sorted(groups.values(), key=len, reverse=True):
        shared = _shared([values.get(task.folder, {}) for _, task in members], [*values.values()], completed)
        passed = sum(all(point.get(key) in own for key, own in shared.items()) for point in completed) if shared else 0
        typed = {key: [json.loads(value) for value in own] for key, own in shared.items()}
        found.append(Failure(members[0][0], [task for _, task in members], typed, passed))
    return found


def _shared(
    members: list[dict[str, str]], points: list[dict[str, str]], completed: list[dict[str, str]]
) -> dict[str, list[str]]:
    """Keys that have one value in the group, or only a few, with none of which a point completed."""
    shared = {}
    for key in members[0] if members[1:] else ():
        own = list(dict.fromkeys(point[key] for point in members if key in point))
        if any(key not in point for point in members) or all(point.get(key) in own for point in points):
            continue
        is_few = bool(completed) and 2 * len(own) <= len(members) and not any(p.get(key) in own for p in completed)
        if len(own) == 1 or is_few:
            shared[key] = own
    return shared
