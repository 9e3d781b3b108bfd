"""A pipeline's stages as a graph, with what each one costs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from expcompile.phrases import counted

if TYPE_CHECKING:
    from expcompile import Experiment


class StageNode(NamedTuple):
    name: str
    after: list[str]  # the stages that it waits for, without those that another of them waits for
    jobs: int  # with `submit`
    workers: int
    swept_by: list[str]  # the keys for whose values it runs
    nodes: int  # of its largest job, like `gpus`, which is for each node
    gpus: int
    gpu_hours: float | None  # at most; None without a time limit

    @property
    def how_many(self) -> str:
        parts = [*self.swept_by, *["worker"] * bool(self.workers)]
        return counted(self.jobs, "job") + f", one for each {' and '.join(parts)}" * bool(parts)

    @property
    def size(self) -> str:
        return f"{counted(self.nodes, 'node')}, {counted(self.gpus * self.nodes, 'GPU') if self.gpus else 'no GPU'}"


def cost(gpu_hours: float | None) -> str:
    if gpu_hours is None:
        return "no time limit"
    return f"at most {round(gpu_hours, 2):,.10g} GPU-hours" if gpu_hours else ""


def stage_graph(experiment: Experiment) -> list[StageNode]:
    """The stages that are to run, each after those that it waits for."""
    plan, found = experiment.plan, []
    by_name = {one.stage.name: one for one in plan.stages if one.stage}
    upstream = {
        name: {up.stage.name for up in one.upstream if up.stage} & by_name.keys() for name, one in by_name.items()
    }
    jobs, keys = Counter(task.stage for task in plan.tasks), {task.launch_id: task for task in plan.tasks}
    for name, before in upstream.items():
        own = [one for one in plan.stages if one.stage and one.stage.name == name]
        after = [other for other in by_name if other in before and not any(other in upstream[up] for up in before)]
        swept = dict.fromkeys(key for one in own for key in keys[one.id]._replace(parent="").params)
        largest = max(own, key=lambda one: (one.gpus * one.layout.nodes, one.layout.nodes))
        workers = max(one.stage.workers or 0 for one in own if one.stage)
        hours = plan._replace(launch_plans=own).gpu_hours()
        found.append(StageNode(name, after, jobs[name], workers, [*swept], largest.layout.nodes, largest.gpus, hours))
    return found


def drawn(graph: Sequence[StageNode]) -> str:
    """As a tree, in which a stage hangs from the last one that it waits for."""

    def branches(parent: list[str], indent: str) -> Iterator[tuple[str, ...]]:
        children = [stage for stage in graph if stage.after[-1:] == parent]
        for stage in children:
            joint, below = ("", "") if not parent else ("└─ ", "   ") if stage is children[-1] else ("├─ ", "│  ")
            also = f" (also after {', '.join(stage.after[:-1])})" if stage.after[1:] else ""
            yield indent + joint + stage.name + also, stage.how_many, stage.size, cost(stage.gpu_hours)
            yield from branches([stage.name], indent + below)

    hours = [stage.gpu_hours for stage in graph]
    total = cost(None if None in hours else sum(filter(None, hours)))
    rows = [*branches([], ""), ("in all", counted(sum(stage.jobs for stage in graph), "job"), "", total)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
