"""The arithmetic: tokens per sample, load per rank and per expert, and imbalance."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from expcompile.errors import bad_input
from expcompile.experts.cells import Ints
from expcompile.experts.rows import HOT, Row

Floats = NDArray[np.float64]


def increments(samples: list[Row], layers: int, slots: int) -> Ints:
    """`[iteration][layer][slot]`: the first sample as it is, each later one minus the one before."""
    if not samples:
        return np.zeros((0, layers, slots), np.int64)
    counts = np.stack([row.values for row in samples])
    counts[1:] -= counts[:-1]  # numpy buffers operands that overlap
    if counts.min() < 0:
        index, layer, slot = np.argwhere(counts < 0)[0]
        row, where = samples[index], f"layer {layer}, slot {slot}"
        if not index:
            message = f"`{HOT}` holds a negative count, {row.values[layer, slot]}, in {where}"
            raise bad_input("experts-counter", message, row.at)
        before = samples[index - 1]
        raise bad_input(
            "experts-counter",
            f"a counter falls within a period: {where} of rank {row.rank} is {row.values[layer, slot]} "
            f"here, after {before.values[layer, slot]} at {before.at}",
            row.at,
            "Counts are cumulative, and start again only after a routing row.",
        )
    return counts


def mean_of_known(values: NDArray[Any]) -> Floats:
    """The mean over the last axis, leaving out NaN; unlike nanmean, silent where nothing is known."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis=-1) / np.isfinite(values).sum(axis=-1), np.float64)


def relative(load: Floats) -> Floats:
    """Each load over the mean of the last axis. NaN where there were no tokens to share."""
    with np.errstate(invalid="ignore"):
        return load / mean_of_known(load)[..., None]


def imbalance(load: Floats) -> Floats:
    return np.asarray(np.fmax.reduce(relative(load), axis=-1), np.float64)


def _unless_alone(by_rank: Floats) -> Floats:
    """The last rank standing is not a balanced instance."""
    known = np.isfinite(by_rank).sum(axis=-1, keepdims=True)
    return np.where(known < min(2, by_rank.shape[-1]), np.nan, by_rank)


@dataclass(frozen=True, eq=False)
class Period:
    """One placement's time in service. Ranks are in the order of their instance's `ranks`."""

    hot: list[Ints]  # [rank][iteration][layer][slot]
    expert_map: Ints | None  # [layer][slot in the instance]
    experts: int  # per layer; 0 without routing rows
    unfinished: list[bool]  # [rank]: cut short in this period or before it
    times: Floats  # [iteration], in seconds since the instance's first sample

    @property
    def samples(self) -> int:
        return max(map(len, self.hot))

    @cached_property
    def slot_load(self) -> Ints:
        """`[layer][slot in the instance]`, in tokens."""
        return np.concatenate([counts.sum(axis=0) for counts in self.hot], axis=1)

    @cached_property
    def rank_load(self) -> Ints:
        """`[layer][rank]`, in tokens."""
        return np.asarray(self.slot_load.reshape(len(self.slot_load), len(self.hot), -1).sum(axis=2))

    @cached_property
    def expert_load(self) -> Ints | None:
        """`[layer][expert]`, in tokens, with replicas summed."""
        return None if self.expert_map is None else self._by_expert(self.slot_load)

    @cached_property
    def rank_share(self) -> Floats:
        """`[layer][rank]`: load over the layer's mean."""
        return relative(_unless_alone(self._weights * self.rank_load))

    @cached_property
    def slot_share(self) -> Floats:
        """`[layer][slot in the instance]`: load over the layer's mean."""
        return relative(self._fair_slot_load)

    @cached_property
    def expert_share(self) -> Floats | None:
        """`[layer][expert]`: load over the layer's mean."""
        if self.expert_map is None:
            return None
        load = self._fair_slot_load
        observed = self._by_expert(np.isfinite(load).astype(np.int64)) > 0
        return relative(np.where(observed, self._by_expert(np.nan_to_num(load)), np.nan))

    @property
    def rank_imbalance(self) -> Floats:
        """`[layer]`: the busiest rank's load over the mean."""
        return imbalance(self.rank_share)

    @property
    def expert_imbalance(self) -> Floats | None:
        """`[layer]`: the busiest expert's load over the mean."""
        return None if self.expert_share is None else imbalance(self.expert_share)

    @cached_property
    def sample_imbalance(self) -> Floats:
        """`[iteration][layer]`: rank imbalance in each sample, among the ranks that took it."""
        load = np.full((self.samples, len(self.slot_load), len(self.hot)), np.nan)
        for index, counts in enumerate(self.hot):
            load[: len(counts), :, index] = counts.sum(axis=2)
        return imbalance(_unless_alone(load))

    @cached_property
    def _weights(self) -> Floats:
        # A rank that died half way would look half as busy, so it is judged by its pace.
        taken = np.array([len(counts) or np.nan for counts in self.hot])
        return np.asarray(np.where(self.unfinished, self.samples, taken) / taken)

    @property
    def _fair_slot_load(self) -> Floats:
        return np.repeat(self._weights, self.hot[0].shape[2]) * self.slot_load

    def _by_expert(self, per_slot: NDArray[Any]) -> NDArray[Any]:
        assert self.expert_map is not None
        layer, slot = np.nonzero(self.expert_map >= 0)
        total = np.zeros((len(per_slot), self.experts), per_slot.dtype)
        np.add.at(total, (layer, self.expert_map[layer, slot]), per_slot[layer, slot])
        return total
