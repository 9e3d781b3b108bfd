"""Which folders go: those that were chosen, with what only they need, unless a folder that stays needs them."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from expcompile.cleaning.survey import CODE, ENV, LEFTOVER, REHEARSAL, RUN, Found

_GRACE = 3600  # seconds; a submission copies the code before it makes the run folder that names the copy


class Choice(NamedTuple):
    """A run must meet all the conditions that are given. With none, no run is chosen."""

    places: Collection[str]  # the output folders in which things may go
    runs: Collection[str] = ()
    before: float | None = None
    states: Collection[str] = ()
    keep_last: int | None = None
    orphans: bool = False

    @property
    def has_runs(self) -> bool:
        return not self.orphans and bool(self.runs or self.states or self.keep_last or self.before is not None)

    def covers(self, found: Found) -> bool:
        parent = os.path.dirname(found.path)
        return (parent if found.kind == RUN or parent in self.places else os.path.dirname(parent)) in self.places

    def is_old(self, found: Found) -> bool:
        return self.before is None or found.changed < self.before


def decide(everything: Sequence[Found], choice: Choice) -> tuple[set[Found], dict[Found, str]]:
    """What goes, and why each other thing that was chosen stays."""
    chosen = set(_chosen_runs(everything, choice))
    needed = {other for found in everything if found.kind in (RUN, REHEARSAL) for other in found.needs}
    reasons = {found: found.obstacle for found in everything if found.obstacle}
    for found in (found for found in everything if found.kind != RUN and found not in needed):
        if found.kind == LEFTOVER or (choice.orphans and choice.is_old(found)):
            chosen.add(found)
            if found.kind != LEFTOVER and time.time() - found.changed < _GRACE:
                reasons.setdefault(found, "a submission may be about to use it")
            elif found.kind == CODE and os.path.isdir(f"{found.path}/.expcompile/users"):
                reasons.setdefault(found, "a task of a run that is elsewhere may be using it")
    for _ in ("a run's rehearsal", "its code"):
        chosen |= {other for found in chosen for other in found.needs if other.kind not in (RUN, ENV)}
    for found in everything:
        if trial := next((one for one in found.needs if one.kind == REHEARSAL and one.obstacle), None):
            reasons.setdefault(found, f"its rehearsal stays: {trial.obstacle}")
    going = {found for found in chosen if found not in reasons and choice.covers(found)}
    staying = [found for found in everything if found not in going]
    for found in staying:  # which grows
        for other in found.needs & going:
            going.remove(other)
            staying.append(other)
            reasons[other] = (
                f"a file in the code copy {found.name} names it" if found.kind == CODE else f"{found.name} needs it"
            )
    return going, {found: reason for found, reason in reasons.items() if found in chosen}


def _chosen_runs(everything: Sequence[Found], choice: Choice) -> Iterable[Found]:
    runs = [found for found in everything if found.kind == RUN and choice.covers(found)] if choice.has_runs else []
    counts: dict[str, int] = {}
    for found in sorted(runs, key=lambda found: found.run.attempt.started if found.run else 0, reverse=True):
        is_named = not choice.runs or found.path in choice.runs
        if is_named and (not choice.states or found.state in choice.states):
            name = found.run.record.name if found.run else found.name
            counts[name] = counts.get(name, 0) + 1
            if counts[name] > (choice.keep_last or 0) and choice.is_old(found):
                yield found
