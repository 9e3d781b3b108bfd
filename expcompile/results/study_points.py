"""A study's points, each with the tasks of all its stages."""

from collections.abc import Iterator

from expcompile.plan.tasks import Task
from expcompile.runs.states import TaskStatus

Tasks = list[tuple[Task, TaskStatus]]


def points_of(tasks: Tasks) -> Iterator[tuple[Task, TaskStatus, Tasks]]:
    """A stage that several points share counts for each. One that gathers points counts for none."""
    by_stage: dict[str, Tasks] = {}
    by_point: dict[str, Tasks] = {}
    for task, status in tasks:
        by_stage.setdefault(task.parent or task.folder, []).append((task, status))
        by_point.setdefault(task.folder.partition("stages/")[0], []).append((task, status))
    keys = {place: own[0][0]._replace(parent="").params.keys() for place, own in by_point.items()}
    rows, shared = {}, set()
    for place, own in by_point.items():
        chains = (
            [folder for folder in task.after if folder in by_stage] + [task.parent or task.folder] for task, _ in own
        )
        apart = (
            chain for chain in chains if all(keys[folder.partition("stages/")[0]] <= keys[place] for folder in chain)
        )
        if folders := dict.fromkeys(folder for chain in apart for folder in chain):
            rows[place] = [pair for folder in folders for pair in by_stage[folder]]
            shared |= {folder.partition("stages/")[0] for folder in folders} - {place}
    for place, own in rows.items():
        if place not in shared and (place or len(rows) == 1):
            statuses = [status for _, status in own]
            unfinished = [status for status in statuses if status.state != "COMPLETED"]
            first = by_point[place][0][0]
            label = first.label.split(" ", 3 if first.parent else 1)[-1] if keys[place] else "-"
            point = first._replace(folder=place.rstrip("/"), label=label, parent="", after=())
            yield point, min(unfinished, key=_urgency, default=statuses[-1]), own


def _urgency(status: TaskStatus) -> int:
    """A failure speaks for a point, rather than the stages that were cancelled for it."""
    return 0 if status.has_stopped and status.state != "CANCELLED" else 2 if status.state == "PENDING" else 1
