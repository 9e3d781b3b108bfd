"""A study's tasks as a few job arrays, in which each job waits for just the jobs of its own point.

`aftercorr` makes job N of an array wait for job N of another. So a task takes the index of the one that it follows,
and an array may have gaps.
"""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from expcompile.errors import SlurmError
from expcompile.plan.tasks import Task
from expcompile.record import SavedScript
from expcompile.schedulers.slurm import commands

_SPLIT_BY_SLURM = 10  # the default of `correspond_after_task_cnt`


class Array(NamedTuple):
    script: int
    tasks: dict[int, Task]  # by index
    corresponds: tuple[int, ...]  # the earlier arrays, by their numbers, whose job of the same index each waits for
    needs: tuple[tuple[int, int], ...]  # the array and index of jobs that all wait for; -1 for a whole array

    def dependencies(self, ids: Sequence[str]) -> list[str]:
        """`ids` are the earlier arrays' job ids."""
        jobs = ":".join(ids[array] if index < 0 else f"{ids[array]}_{index}" for array, index in self.needs)
        return [f"afterok:{jobs}"] * bool(jobs) + [f"aftercorr:{ids[array]}" for array in self.corresponds]

    def table(self) -> str:
        """Each job reads the line of its index."""
        return "".join([self.tasks[n].row() + "\n" if n in self.tasks else "\n" for n in range(max(self.tasks) + 1)])

    @property
    def earlier(self) -> list[int]:
        return sorted({*self.corresponds, *(array for array, _ in self.needs)})

    @property
    def indices(self) -> str:
        """As `--array` takes them."""
        starts = (index for index in sorted(self.tasks) if index - 1 not in self.tasks)
        ends = (index for index in sorted(self.tasks) if index + 1 not in self.tasks)
        return ",".join(
            f"{start}-{end}" if end > start else str(start) for start, end in zip(starts, ends, strict=True)
        )


def arrays_for(waiting: Sequence[Task], scripts: Sequence[SavedScript], size: int) -> list[Array]:
    """In an order in which they can be queued. No index reaches `size`."""
    members: dict[str, list[Task]] = {}
    for task in waiting:
        members.setdefault(task.parent or task.folder, []).append(task)
    lanes, arrays = _lanes(members), list[Array]()
    places: dict[str, tuple[int, int]] = {}

    def needs_of(task: Task) -> tuple[tuple[int, int], ...]:
        earlier = [folder for folder in task.after if folder in members]
        implied = {folder for other in earlier for folder in members[other][0].after}
        found = [places[one.folder] for folder in earlier if folder not in implied for one in members[folder]]
        counts = Counter(array for array, _ in found)
        return tuple(sorted({(a, -1 if counts[a] == len(arrays[a].tasks) else index) for a, index in found}))

    for number, script in enumerate(scripts):
        ids = set(script.launch_ids)
        tasks = [(task, needs_of(task)) for task in waiting if task.launch_id in ids]
        ways = (list(_grouped(number, tasks, lanes, size, pick)) for pick in (None, lambda a: len(arrays[a].tasks)))
        for array in min(ways, key=len):
            places |= {task.folder: (len(arrays), index) for index, task in array.tasks.items()}
            arrays.append(array)
    return arrays


def _lanes(members: dict[str, list[Task]]) -> dict[str, int]:
    """Where many tasks each wait for a few of one stage, those few go into different arrays, to get one index."""
    groups: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for first, *_ in members.values():
        by_stage: dict[str, list[str]] = defaultdict(list)
        for folder in filter(members.__contains__, first.after):
            by_stage[folder.rpartition("/")[2]] += [task.folder for task in members[folder]]
        for stage, folders in by_stage.items():
            groups[stage].update([tuple(folders)] if folders[1:] else [])
    few = (group for own in groups.values() for group in sorted(own) if len(group) < len(own))
    return {folder: lane for group in few for lane, folder in enumerate(group)}


def _grouped(
    script: int,
    tasks: list[tuple[Task, tuple[tuple[int, int], ...]]],
    lanes: dict[str, int],
    size: int,
    length_of: Callable[[int], int] | None,
) -> Iterator[Array]:
    """Without `length_of`, only tasks that wait for the very same jobs share an array."""
    alike: dict[tuple[int, tuple[tuple[int, int], ...]], list[Task]] = defaultdict(list)
    following: dict[object, Array] = {}
    taken: Counter[object] = Counter()
    singles = [[place for place in needs if place[1] >= 0] for _, needs in tasks]
    followed = [max(own, key=lambda place: length_of(place[0])) if own and length_of else (-1, -1) for own in singles]
    leaders, indices = {array for array, _ in followed}, [index for _, index in followed]
    # An array whose index agrees only by chance would part the tasks for nothing.
    apart = {array for own, index in zip(singles, indices, strict=True) for array, at in own if at != index} - leaders
    for (task, needs), index in zip(tasks, indices, strict=True):
        if index < 0:
            alike[lanes.get(task.folder, 0), needs].append(task)
            continue
        same = [place for place in needs if place[1] == index and place[0] not in apart]
        waits = tuple(array for array, _ in same), tuple(place for place in needs if place not in same)
        taken[waits, index] += 1  # several tasks may follow one
        following.setdefault((waits, taken[waits, index]), Array(script, {}, *waits)).tasks[index] = task
    for (_, needs), own in alike.items():
        yield from (Array(script, dict(enumerate(own[n : n + size])), (), needs) for n in range(0, len(own), size))
    yield from following.values()


def let_each_wait_alone(id: str, array: Array, name: str, cluster: str) -> None:
    """Slurm checks `aftercorr` only for an array's first few waiting jobs, until a change gives each a record.

    The others would wait behind a slow point, and be cancelled for another's failure once theirs is forgotten.
    """
    if array.corresponds and len(array.tasks) > _SPLIT_BY_SLURM:
        others = array._replace(tasks=dict(sorted(array.tasks.items())[:-1]))  # a change to all would split none
        with contextlib.suppress(SlurmError):  # some may have started
            on = [f"--clusters={cluster}"] if cluster else []
            commands.call(["scontrol", *on, "update", f"JobId={id}_[{others.indices}]", f"JobName={name}"])
