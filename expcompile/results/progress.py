"""How far running tasks have come."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from itertools import islice

from expcompile.errors import ExpcompileError
from expcompile.phrases import one_line
from expcompile.results.curves import Reading
from expcompile.results.exports import rounded
from expcompile.results.metrics import compiled, sources_of
from expcompile.results.ownership import Owners
from expcompile.runs.states import RunStatus, TaskStatus

MAX_TASKS = 200  # of one run


def with_progress(status: RunStatus) -> RunStatus:
    """The detail of each running task gets its latest step and metric. Only the ends of its files are read."""
    found, owners = {}, Owners(status.run)
    wanted = status.run.record.search.get("metric")
    with contextlib.suppress(ExpcompileError):  # the state is worth showing without it
        patterns = compiled(owners.listed("pattern"))
        running = (pair for pair in zip(status.run.tasks(), status.tasks, strict=False) if pair[1].state == "RUNNING")
        for task, state in islice(running, MAX_TASKS):
            sources = sources_of(owners, [(task, state)], patterns)
            # What an earlier attempt or stage wrote says nothing about this one.
            fresh = {file: stage for file, stage in sources.files.items() if file.modified >= (state.start or 0)}
            if curves := sources._replace(files=fresh).read([], only_the_end=True):
                found[state.folder] = _described({name: curve.last for name, curve in curves.items()}, wanted)

    def amended(task: TaskStatus) -> TaskStatus:
        return task._replace(detail="; ".join(filter(None, (found.get(task.folder), task.detail))))

    return status._replace(overall=amended(status.overall), tasks=list(map(amended, status.tasks)))


def _described(latest: Mapping[str, Reading], wanted: str | None) -> str:
    name = max(
        latest, key=lambda name: (name == wanted, "loss" in name.lower(), name != "epoch", latest[name].step or 0)
    )
    step = max((reading.step for reading in latest.values() if reading.step is not None), default=None)
    return ("" if step is None else f"step {rounded(step, 6)}, ") + f"{one_line(name)} {rounded(latest[name].value, 4)}"
