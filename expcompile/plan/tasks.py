"""A task, its row in `units.tsv`, and tasks as job arrays."""

import json
from collections.abc import Collection, Iterable, Mapping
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
    # A pipeline's record keeps these two. A study's rows have `after`.
    parent: str = ""  # the folder of a worker's stage
    after: tuple[str, ...] = ()  # the folders of the tasks, or parents, that come before it

    @property
    def params(self) -> dict[str, Any]:
        """A point's swept values by key, with their types; or a worker's id."""
        params: dict[str, Any] = json.loads(self.params_json or "{}")
        return params | {"worker": int(self.values[-1])} if self.parent else params

    @property
    def stage(self) -> str:
        """Its stage's name, if it has one."""
        return self.folder.partition("stages/")[2].partition("/")[0]

    @property
    def point_id(self) -> str:
        return "-" if self.folder.startswith("stages/") else self.folder.removeprefix("points/").partition("/")[0]

    def row(self) -> str:
        after = (f"[{' '.join(self.after)}]",) if self.params_json and self.after else ()
        return "\t".join((*self[:5], *self.values, *after, self.params_json)).removesuffix("\t")

    @classmethod
    def from_row(cls, row: str) -> "Task":
        folder, launch_id, fingerprint, gpus, label, *values = row.split("\t")
        params = values.pop() if values and values[-1].startswith("{") else ""  # no value has a brace
        if not (params and "stages/" in folder):
            return cls(folder, launch_id, fingerprint, gpus, label, tuple(values), params)
        after = tuple(values.pop()[1:-1].split()) if values and values[-1].startswith("[") else ()
        parent = folder.rpartition("/")[0] if "/" in folder.partition("stages/")[2] else ""
        return cls(folder, launch_id, fingerprint, gpus, label, tuple(values), params, parent, after)


def table(tasks: Iterable[Task]) -> str:
    return "".join([task.row() + "\n" for task in tasks])


def downstream(graph: Mapping[str, Iterable[str]], starts: Iterable[str]) -> set[str]:
    """All that waits for one of `starts`, however indirectly. `graph` has what each folder comes after."""
    followers: dict[str, list[str]] = {}
    for folder, after in graph.items():
        for earlier in after:
            followers.setdefault(earlier, []).append(folder)
    found, left = set(), list(starts)
    while left:
        found.update(new := followers.pop(left.pop(), []))
        left += new
    return found


def arrays_of(tasks: Iterable[Task], launch_ids: Collection[str], size: int, pack: int) -> list[list[Task]]:
    """The tasks of these launch plans, cut into job arrays of `size` jobs, each of which runs `pack` tasks."""
    wanted, rows = set(launch_ids), size * pack
    own = [task for task in tasks if task.launch_id in wanted]
    return [own[start : start + rows] for start in range(0, len(own), rows)]


def array_range(tasks: int, pack: int, max_parallel: int | None) -> str:
    """The value of sbatch's `--array`."""
    return f"0-{(tasks - 1) // pack}" + (f"%{max_parallel}" if max_parallel else "")
