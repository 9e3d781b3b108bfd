"""A task, its row in `units.tsv`, and tasks as job arrays."""

import json
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

TRIAL_LAUNCH_ID = "run_trial"  # in the rows of a search: the shell function that picks a trial's launch


class Task(NamedTuple):
    """One thing to run, with a status of its own: a single run, a sweep's point, a stage or a worker."""

    folder: str  # within the run folder; empty for a single run's task
    launch_id: str  # of its `LaunchPlan`, which the points of one kind, or the workers of one stage, share
    fingerprint: str
    gpus: str
    label: str
    values: tuple[str, ...] = ()  # for its launch plan's sweep variables, or its worker id, as the script reads them
    params_json: str = ""  # a point's; text, since a million dicts would cost too much
    # The record keeps these two, not the row.
    parent: str = ""  # the folder of a worker's stage
    after: tuple[str, ...] = ()  # the folders of the tasks, or parents, that come before it

    @property
    def params(self) -> dict[str, Any]:
        """A point's swept values by key, with their types; or a worker's id."""
        return {"worker": int(self.values[0])} if self.parent else json.loads(self.params_json or "{}")

    @property
    def point_id(self) -> str:
        return self.folder.removeprefix("points/")

    def row(self) -> str:
        return "\t".join((*self[:5], *self.values, self.params_json)).removesuffix("\t")

    @classmethod
    def from_row(cls, row: str) -> "Task":
        folder, launch_id, fingerprint, gpus, label, *values = row.split("\t")
        params = values.pop() if values and values[-1].startswith("{") else ""  # no value has a brace
        return cls(folder, launch_id, fingerprint, gpus, label, tuple(values), params)


def table(tasks: Iterable[Task]) -> str:
    return "".join([task.row() + "\n" for task in tasks])


def arrays_of(tasks: Iterable[Task], launch_ids: Collection[str], size: int, pack: int) -> list[list[Task]]:
    """The tasks of these launch plans, cut into job arrays of `size` jobs, each of which runs `pack` tasks."""
    wanted, rows = set(launch_ids), size * pack
    own = [task for task in tasks if task.launch_id in wanted]
    return [own[start : start + rows] for start in range(0, len(own), rows)]


def array_range(tasks: int, pack: int, max_parallel: int | None) -> str:
    """The value of sbatch's `--array`."""
    return f"0-{(tasks - 1) // pack}" + (f"%{max_parallel}" if max_parallel else "")
