"""The things to compare: each point of a sweep, each single run, and each pipeline as a whole."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from expcompile.phrases import counted
from expcompile.plan.tasks import Task
from expcompile.results.metrics import Sources, compiled, sources_of
from expcompile.results.ownership import Owners
from expcompile.results.study_points import points_of
from expcompile.results.summaries import Best, Summaries, Summary
from expcompile.runs.states import RunStatus, TaskStatus


class Entry(NamedTuple):
    owners: Owners  # of its run
    point: Task | None
    state: str
    params: dict[str, Any]
    sources: Sources
    summary: Summary

    @property
    def folder(self) -> str:
        return self.owners.run.folder_of(self.point) if self.point else self.owners.run.folder


def entries_of(
    status: RunStatus, best: Best | None, files: Sequence[str], patterns: Sequence[str], notes: list[str]
) -> Iterator[Entry]:
    run = status.run
    owners = Owners(run, tuple(files))
    expressions = compiled([*owners.listed("pattern"), *patterns])
    tasks = list(zip(run.tasks(), status.tasks, strict=False))  # a shell file's loops may have listed more since
    rows: list[tuple[Task | None, TaskStatus, list[tuple[Task, TaskStatus]]]] = [(None, status.overall, tasks)]
    if run.record.kind == "study":
        rows = list(points_of(tasks))
    elif any(run.is_point(task) for task, _ in tasks):
        rows = [(*pair, [pair]) for pair in tasks]
    found = {point.folder if point else "": sources_of(owners, own, expressions) for point, _, own in rows}
    summaries = Summaries(run).of_all(found, best)
    for (point, state, _), sources, (summary, problems) in zip(rows, found.values(), summaries, strict=True):
        notes += problems if state.has_ended else ()  # until then, a file may be half written
        name = "PRUNED" if state.state == "COMPLETED" and state.detail.startswith("pruned") else state.state
        yield Entry(owners, point, name, _params(point) if point else {}, sources, summary)
    by_reason = defaultdict(list)
    for path, reason in owners.left_out.items():
        by_reason[reason].append(os.path.relpath(path) if path.startswith("/") else path)
    for reason, (first, *others) in by_reason.items():
        more = f" and {counted(len(others), 'other file')}" if others else ""
        notes.append(f"left out {first}{more}, since {reason}")


def _params(point: Task) -> dict[str, Any]:
    """The points of a shell file, of the Hydra launcher and of the last release have their values only in a label."""
    if (params := point.params) and not point.label.startswith("#"):
        return params
    from expcompile.yaml.reader import plain_value

    pairs = (cell.partition("=") for cell in re.split(r" (?=[^\s=]+=)", point.label))
    return {key.lstrip("+"): plain_value(text) for key, equals, text in pairs if equals}
