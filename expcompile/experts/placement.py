"""Which expert sits in each slot, put together from what every rank says."""

from itertools import pairwise

import numpy as np

from expcompile.errors import Problem, bad_input, warning
from expcompile.experts.cells import Ints
from expcompile.experts.ranks import Rank
from expcompile.experts.rows import Row


def with_silent_ranks(ranks: list[Rank], routings: list[Row], slots: int, notes: list[Problem]) -> list[Rank]:
    """Keep the place of a rank that died before it wrote a row, so that later ranks keep their slots."""
    present = {rank.number: rank for rank in ranks}
    needed = max((int(row.values.max()) for row in routings), default=0) // slots + 1
    first = ranks[-1].number + 1 - needed
    fits = len(ranks) < needed <= 2 * len(ranks) and first in (0, ranks[0].number)
    if not fits:
        if gaps := [low for low, high in pairwise(ranks) if high.number > low.number + 1]:
            message = f"rank {gaps[0].number + 1} has no rows, though ranks on both sides of it have"
            notes.append(warning("experts-gap", message, gaps[0].rows[0].at._replace(line=0)))
        return ranks
    everyone = [present.get(number) or Rank(number, "", []) for number in range(first, first + needed)]
    for rank in everyone:
        if not rank.rows:
            message = f"rank {rank.number} has no rows, though the placement has slots for it"
            notes.append(warning("experts-cut-short", message, ranks[0].rows[0].at._replace(line=0)))
    return everyone


def expert_map(ranks: list[Rank], period: int, layers: int, slots: int) -> Ints:
    """`[layer][slot]` giving the expert. Ranks that name different slots for one expert name its replicas."""
    placed = np.full((layers, len(ranks) * slots), -1, np.int64)
    rows = [row for rank in ranks if period < len(rank.periods) and (row := rank.periods[period].routing)]
    for row in rows:
        layer, expert = np.nonzero(row.values >= 0)
        slot = row.values[layer, expert]
        if (outside := slot >= placed.shape[1]).any():
            i = outside.argmax()
            raise bad_input(
                "experts-placement",
                f"expert {expert[i]} of layer {layer[i]} is put in slot {slot[i]}, but the instance has "
                f"only slots 0 to {placed.shape[1] - 1} ({slots} on each rank)",
                row.at,
                "Are the rows of every rank among the inputs?",
            )
        before = placed[layer, slot]
        placed[layer, slot] = expert
        held = np.where(before >= 0, before, placed[layer, slot])  # the latter shows a clash within this row
        if (clash := held != expert).any():
            i = clash.argmax()
            other = next(other for other in rows if other.values[layer[i], held[i]] == slot[i])
            raise bad_input(
                "experts-placement",
                f"slot {slot[i]} of layer {layer[i]} is given to expert {expert[i]} here, "
                f"and to expert {held[i]} at {other.at}",
                row.at,
            )
    return placed
