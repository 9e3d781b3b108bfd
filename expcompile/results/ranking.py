"""From entries to rows: the settings that differ, means over seeds, and ranks."""

from __future__ import annotations

import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from expcompile.errors import UsageError, did_you_mean
from expcompile.phrases import counted
from expcompile.results.entries import Entry
from expcompile.results.exports import setting_text


class Row(NamedTuple):
    """A point, a run, or with `over` all of those that have the same other settings.

    `metrics` then has means, `std` sample standard deviations, and `n` how many values went into each.
    """

    settings: dict[str, Any]
    metrics: dict[str, float]
    state: str
    folders: list[str]
    run: str = ""
    point: str = ""
    step: float | None = None
    rank: int | None = None
    std: dict[str, float] = {}  # noqa: RUF012 (a row is replaced, never changed)
    n: dict[str, int] = {}  # noqa: RUF012

    @property
    def counts(self) -> bool:
        """Whether its values come from finished work."""
        return self.state == "COMPLETED" or bool(self.n)

    @property
    def label(self) -> str:
        """Its settings as `KEY=VALUE`, or else its point or run."""
        settings = " ".join(f"{key}={setting_text(value)}" for key, value in self.settings.items())
        return settings or self.point or self.run or "all"


def _identity(value: Any) -> str:
    """`1` and `1.0` are one value, and `true` is another."""
    return repr(float(value)) if type(value) is int and abs(value) < 2**53 else repr(value)


def differing_settings(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    """For each entry. Within one run, only the swept values can differ."""
    runs = {entry.owners for entry in entries}
    is_uneven = len({frozenset(entry.params) for entry in entries if entry.params}) > 1  # some keep the run's value
    shared = {owners: owners.settings.values if len(runs) > 1 or is_uneven else {} for owners in runs}
    swept = dict.fromkeys(key for entry in entries for key in entry.params)
    keys = swept | dict.fromkeys(
        key for entry in {entry.owners: entry for entry in entries}.values() for key in shared[entry.owners]
    )

    def is_undrawn(entry: Entry) -> bool:
        """A trial that has not started has no values yet. Those in the file are not its own."""
        return bool(entry.owners.run.record.search) and not entry.params

    def values(key: str) -> Iterator[Any]:
        own = (one for one in entries if key in swept or not is_undrawn(one))
        return (None if is_undrawn(one) else one.params.get(key, shared[one.owners].get(key)) for one in own)

    varied = [key for key in keys if len(set(map(_identity, values(key)))) > 1]
    known = (shared[one.owners] | one.params if varied and not is_undrawn(one) else {} for one in entries)
    return [{key: own[key] for key in varied if key in own} for own in known]


def single_rows(entries: Sequence[Entry], metric: str | None) -> list[Row]:
    return [
        Row(
            settings,
            {name: reading.value for name, reading in entry.summary.items()},
            entry.state,
            [entry.folder],
            entry.owners.run.id,
            os.path.basename(entry.folder) if entry.point else "",
            entry.summary[metric].step if metric in entry.summary else None,
        )
        for entry, settings in zip(entries, differing_settings(entries), strict=True)
    ]


def without_repeats(rows: Sequence[Row], created: Mapping[str, float], notes: list[str]) -> list[Row]:
    """A seed that was run again counts once in a mean: in the latest run that completed it."""
    keys = [json.dumps({key: _identity(value) for key, value in row.settings.items()}) for row in rows]
    by_age = sorted(zip(keys, rows, strict=True), key=lambda pair: (pair[1].counts, created[pair[1].run]))
    latest = {key: row.run for key, row in by_age}
    kept = [row for key, row in zip(keys, rows, strict=True) if latest[key] == row.run]
    if repeats := len(rows) - len(kept):
        notes.append(f"left out {counted(repeats, 'repeat')} of the same settings; the latest that completed counts")
    return kept


def averaged(rows: Sequence[Row], over: Sequence[str], known: set[str]) -> list[Row]:
    """Only what completed is averaged. One NaN makes the mean NaN, or a setting that diverges could win."""
    for key in (key for key in over if key not in known):
        hint = did_you_mean(key, known, f"The settings that differ are: {', '.join(sorted(known)) or 'none'}.")
        raise UsageError(f"cannot average over `{key}`, which does not vary. {hint}")
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        groups[json.dumps({k: _identity(v) for k, v in row.settings.items() if k not in over})].append(row)
    result = []
    for members in groups.values():
        done, states = [row for row in members if row.state == "COMPLETED"], Counter(row.state for row in members)
        values: dict[str, list[float]] = defaultdict(list)
        for name, value in (item for row in done for item in row.metrics.items()):
            values[name].append(value)
        counts = ", ".join(f"{count} {state.lower()}" for state, count in states.items())
        result.append(
            Row(
                {key: value for key, value in members[0].settings.items() if key not in over},
                {name: mean_and_std(own)[0] for name, own in values.items()},
                members[0].state if len(states) == 1 else counts,
                [row.folders[0] for row in members],
                std={name: mean_and_std(own)[1] for name, own in values.items() if own[1:]},
                n={name: len(own) for name, own in values.items()},
            )
        )
    return result


def mean_and_std(values: Sequence[float]) -> tuple[float, float]:
    mean = sum(values) / len(values) if len(set(values)) > 1 else values[0]
    return mean, math.hypot(*(value - mean for value in values)) / math.sqrt(max(1, len(values) - 1))


def ranked(rows: Sequence[Row], metric: str, goal: str) -> list[Row]:
    """A row that did not complete, or has no finite value, has no rank and comes last. Equal values share a rank."""

    def score(row: Row) -> float:
        value = row.metrics.get(metric, math.nan)
        return (value if goal == "min" else -value) if math.isfinite(value) else math.inf

    def counts(row: Row) -> bool:
        return score(row) < math.inf and row.counts

    ordered, ranks = sorted(rows, key=lambda row: (not counts(row), score(row))), dict[float, int]()
    return [
        row._replace(rank=ranks.setdefault(score(row), place)) if counts(row) else row
        for place, row in enumerate(ordered, 1)
    ]
