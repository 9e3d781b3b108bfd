"""From profiler rows to instances and their periods."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from expcompile.errors import Problem, UsageError, warning
from expcompile.experts import periods, placement, sources
from expcompile.experts.loads import Floats, Period, increments
from expcompile.experts.ranks import Rank, by_instance
from expcompile.experts.rows import HOT, Profile, Row


@dataclass(frozen=True, eq=False)
class Instance:
    """The hosts that share one set of experts."""

    ranks: list[int]
    hosts: list[str]  # [rank]; empty for a rank that wrote nothing
    layers: int
    slots: int  # per rank
    periods: list[Period]
    time_stamp: list[float]
    cut_short: list[int]
    early_samples: int  # left out, for coming before the first routing row


class Analysis(dict[str, dict[str, Any]]):
    """`expert_hot`, `expert_map` and `time_stamp`, each by instance.

    `instances` holds the loads and imbalances that follow from them, and `notes` what was left out.
    """

    def __init__(self, instances: dict[str, Instance], notes: list[Problem]) -> None:
        self.instances = instances
        self.notes = notes
        maps = {name: [period.expert_map for period in one.periods] for name, one in instances.items()}
        super().__init__(
            expert_hot={name: [period.hot for period in one.periods] for name, one in instances.items()},
            expert_map={name: found for name, found in maps.items() if found[0] is not None},
            time_stamp={name: one.time_stamp for name, one in instances.items()},
        )


def analyze(frames: sources.Source | Iterable[sources.Source]) -> Analysis:
    """Analyse profiler rows: a DataFrame, a file or a folder, or several of them.

    Raises ConfigError, naming the source, the row and the cause, for rows that cannot be right.
    """
    given: Any = frames
    if isinstance(given, str | os.PathLike) or hasattr(given, "iloc"):
        given = [given]
    elif not isinstance(given, Iterable) or isinstance(given, dict):
        raise UsageError(f"expected DataFrames or paths, not a {type(given).__name__}")
    analysis = analyze_profile(sources.read(given))
    for note in analysis.notes:
        logging.getLogger("expcompile.experts").warning("%s", note)
    return analysis


def analyze_profile(profile: Profile) -> Analysis:
    notes = list(profile.notes)
    instances = {}
    for name, ranks in by_instance(profile.rows, notes).items():
        found: list[Problem] = []
        sample = next((row for rank in ranks for row in rank.rows if row.column == HOT), None)
        if sample:
            instances[name] = _instance(ranks, sample, found)
        else:
            found.append(warning("experts-empty", "left out, since it has no samples", ranks[0].rows[0].at))
        notes += [note._replace(message=f"{name}: {note.message}") for note in found]
    return Analysis(instances, notes)


def _instance(ranks: list[Rank], sample: Row, notes: list[Problem]) -> Instance:
    layers, slots = sample.values.shape
    stopped = periods.cut_short(ranks, notes)
    stamps = periods.time_stamps(ranks, stopped)
    if early := [row for rank in ranks for row in rank.early]:
        message = f"samples before the first routing row were left out: {len(early)}"
        notes.append(warning("experts-early", message, early[0].at))

    routings = [stretch.routing for rank in ranks for stretch in rank.periods if stretch.routing]
    ranks = placement.with_silent_ranks(ranks, routings, slots, notes)
    stopped |= {rank.number: 0 for rank in ranks if not rank.rows}
    clock = max(ranks, key=lambda rank: (len(rank.periods), len(rank.rows)))
    found = [
        Period(
            hot=[increments(rank.samples(period), layers, slots) for rank in ranks],
            expert_map=placement.expert_map(ranks, period, layers, slots) if routings else None,
            experts=routings[0].values.shape[1] if routings else 0,
            unfinished=[rank.number in stopped and stopped[rank.number] <= period for rank in ranks],
            times=_times(clock, period, max(len(rank.samples(period)) for rank in ranks)),
        )
        for period in range(len(stamps) - 1)
    ]
    unplaced = sum(int(one.slot_load[one.expert_map < 0].sum()) for one in found if one.expert_map is not None)
    if unplaced:
        message = f"tokens in slots where no expert is placed count for their rank only: {unplaced:,}"
        notes.append(warning("experts-unplaced", message, routings[0].at._replace(line=0)))
    if len(clock.rows) > 2 and len({row.time for row in clock.rows}) == 1:
        message = f"every row of rank {clock.number} has the same `start_time`"
        notes.append(warning("experts-time", message, clock.rows[0].at, "Did a spreadsheet round it?"))
    numbers, hosts = [rank.number for rank in ranks], [rank.host for rank in ranks]
    return Instance(numbers, hosts, layers, slots, found, stamps, sorted(stopped), len(early))


def _times(clock: Rank, period: int, count: int) -> Floats:
    """One rank's clock serves for all, so that skew between hosts puts no steps in a chart."""
    origin = next((stretch.samples[0] for stretch in clock.periods if stretch.samples), clock.rows[0]).time
    rows = clock.samples(period) or [clock.periods[period].routing or clock.rows[0]]
    seconds = [(row.time - origin) / 1e9 for row in rows]
    return np.asarray(np.interp(np.linspace(0, len(rows) - 1, count), np.arange(len(rows)), seconds))
