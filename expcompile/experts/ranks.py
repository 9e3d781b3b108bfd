"""Rows sorted into processes, and processes into instances."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from expcompile.errors import Problem, bad_input, warning
from expcompile.experts.rows import HOT, ROUTING, Row


@dataclass
class Stretch:
    """One rank's part of a period."""

    routing: Row | None
    samples: list[Row] = field(default_factory=list)


@dataclass
class Rank:
    number: int
    host: str
    rows: list[Row]  # by markId; none for a rank that only the placements tell of
    early: list[Row] = field(default_factory=list)  # the samples before the first routing row
    periods: list[Stretch] = field(default_factory=list)

    def samples(self, period: int) -> list[Row]:
        return self.periods[period].samples if period < len(self.periods) else []


def by_instance(rows: Iterable[Row], notes: list[Problem]) -> dict[str, list[Rank]]:
    """Each instance's ranks in order, with their rows split into periods."""
    processes: defaultdict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        processes[row.host, row.pid].append(row)
    hosts = {host for host, _ in processes}
    is_one = any(host.count("-") < 2 for host in hosts)
    names = dict.fromkeys(hosts, min(hosts)) if is_one else {host: host.rsplit("-", 2)[0] for host in hosts}
    found: defaultdict[str, dict[int, Rank]] = defaultdict(dict)
    for host, pid in sorted(processes):
        rank = _rank(processes[host, pid], notes)
        if (other := found[names[host]].setdefault(rank.number, rank)) is not rank:
            first = other.rows[0]
            raise bad_input(
                "experts-rank",
                f"rank {rank.number} of {names[host]} is in two processes: {pid} on {host} here, "
                f"and {first.pid} on {first.host} at {first.at}",
                rank.rows[0].at,
                "Number ranks across the whole instance, and give one attempt of one job at a time.",
            )
    instances = {name: [ranks[n] for n in sorted(ranks)] for name, ranks in sorted(found.items())}
    for ranks in instances.values():
        every_row = [row for rank in ranks for row in rank.rows]
        _check_shapes(every_row)
        routed = any(row.column == ROUTING for row in every_row)
        for rank in ranks:
            rank.periods += [] if routed else [Stretch(None)]
            for row in rank.rows:
                if row.column == ROUTING:
                    rank.periods.append(Stretch(row))
                else:
                    (rank.periods[-1].samples if rank.periods else rank.early).append(row)
    return instances


def _rank(rows: list[Row], notes: list[Problem]) -> Rank:
    rows.sort(key=lambda row: row.mark)
    number = Counter(row.rank for row in rows).most_common(1)[0][0]
    kept: list[Row] = []
    repeats = []
    for row in rows:
        if row.rank != number:
            usual = next(row for row in rows if row.rank == number)
            raise bad_input(
                "experts-rank",
                f"two ranks in one process: {row.pid} on {row.host} is rank {row.rank} here, "
                f"and rank {number} at {usual.at}",
                row.at,
            )
        if not kept or row.mark != kept[-1].mark:
            kept.append(row)
            continue
        twin = kept[-1]
        if (row.time, row.column) != (twin.time, twin.column) or not np.array_equal(row.values, twin.values):
            message = f"rank {number} has another row with markId {row.mark}, at {twin.at}"
            raise bad_input("experts-order", message, row.at, "A markId gives a row's order in its process.")
        repeats.append(row)
    if repeats:
        message = f"rank {number} has rows that repeat others exactly; left out: {len(repeats)}"
        notes.append(warning("experts-repeat", message, repeats[0].at))
    return Rank(number, rows[0].host, kept)


def _check_shapes(rows: list[Row]) -> None:
    # The commonest shape is taken as right, so that the error names the odd row and not its neighbour.
    layers = None
    for column, items in ((HOT, "slots"), (ROUTING, "experts")):
        ours = [row for row in rows if row.column == column]
        if not ours:
            continue
        shape = Counter(row.values.shape for row in ours).most_common(1)[0][0]
        layers = layers or shape[0]
        for row in ours:
            if row.values.shape != (layers, shape[1]):
                raise bad_input(
                    "experts-shape",
                    f"`{column}` has the wrong shape: {row.values.shape[0]} × {row.values.shape[1]}, "
                    f"where this instance has {layers} × {shape[1]} (layers × {items})",
                    row.at,
                )
