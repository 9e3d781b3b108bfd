"""The row of `units.tsv` that stands for a point, a stage or a shard, and such rows as job arrays."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

RECORD_FORMAT = 2  # covers record.json, units.tsv and status.txt


class Task(NamedTuple):
    """Something with a folder and a status of its own. `step` is the shell function that runs it."""

    folder: str
    launch_id: str
    fingerprint: str
    gpus: str
    label: str
    values: tuple[str, ...] = ()

    @property
    def point_id(self) -> str:
        return self.folder.removeprefix("points/")

    def row(self) -> str:
        return "\t".join((*self[:5], *self.values))

    @classmethod
    def from_row(cls, row: str) -> Task:
        folder, step, fingerprint, gpus, label, *values = row.split("\t")
        return cls(folder, step, fingerprint, gpus, label, tuple(values))


def table(units: Iterable[Task]) -> str:
    return "".join([unit.row() + "\n" for unit in units])


def arrays_of(units: Iterable[Task], steps: Collection[str], size: int, pack: int) -> list[list[Task]]:
    """The units of these steps, cut into job arrays of `size` tasks, each of which runs `pack` of them."""
    wanted, rows = set(steps), size * pack
    own = [unit for unit in units if unit.launch_id in wanted]
    return [own[start : start + rows] for start in range(0, len(own), rows)]


def array_range(units: int, pack: int, max_parallel: int | None) -> str:
    """The value of sbatch's `--array`."""
    return f"0-{(units - 1) // pack}" + (f"%{max_parallel}" if max_parallel else "")
