"""What templates/lib/usage.sh noted on each node, and which of a node's GPUs were the task's."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from expcompile.files import read_text
from expcompile.schedulers.accounting import USAGE

_TICKS = 100  # a second, in /proc
_NOISE_MB = 100  # less than any GPU context takes
_HIP_ORDER = r"GPU(?:\[|: )(\d+)(?:(?!GPU[\[:]).)*?{}:\s*(\d+)"


class GpuUse(NamedTuple):
    """One GPU, over one task or job. Memory is in MB."""

    node: str
    number: int  # as the node's own tool counts
    samples: int  # that told how busy it was
    seconds: float  # that those stand for
    busy: float | None  # mean, in percent
    was_busy: bool
    has_grown: bool  # its memory in use
    memory: float | None
    total_memory: float | None
    sampler: str = ""  # where each task has GPUs of its own, all may call theirs 0

    @property
    def is_idle(self) -> bool:
        return self.samples > 1 and not (self.was_busy or self.has_grown)


class Sample(NamedTuple):
    """The sums of one sampler: for one start of one task, on one node."""

    task: str
    job: str
    node: str
    start: float
    seconds: float
    memory: float | None  # peak, in MB
    cpu_seconds: float | None
    gpus: list[GpuUse]
    gap: str  # why `gpus` is empty
    was_pinned: bool


def read_samples(run_folder: str) -> list[Sample]:
    try:
        names = [name for name in os.listdir(f"{run_folder}/{USAGE}") if re.fullmatch(r"\d+\..*\.\d+", name)]
    except OSError:
        return []
    found = (parse_sample(read_text(f"{run_folder}/{USAGE}/{name}") or "", name) for name in sorted(names))
    return [sample for sample in found if sample]


def parse_sample(text: str, name: str) -> Sample | None:
    """None if it is damaged."""
    lines = [line.partition("=") for line in text.split("\n")]
    facts = {key: value for key, _, value in lines}
    try:
        seconds, pages, ticks = map(float, facts["sums"].split(","))
        sampler = name if int(facts["share"]) > 1 else ""
        listed = [_gpu(facts["node"], value, sampler) for key, _, value in lines if key == "gpu"]
        own = _own({gpu.number: gpu for gpu in sorted(listed)}, facts)
        gap = "it is not known which of the node's GPUs were this task's" if listed else "{tool} gave no readings"
        return Sample(
            facts["task"].lstrip("/"),
            facts["job"],
            facts["node"],
            float(facts["start"]),
            seconds,
            pages * int(facts["page"] or 4096) / 2**20 or None,
            ticks / _TICKS if pages else None,
            own,
            "" if own else gap.format_map(facts) if facts["tool"] else f"{facts['node']} has no tool that reads GPUs",
            bool(facts["pinned"]),
        )
    except (KeyError, ValueError):
        return None


def _gpu(node: str, row: str, sampler: str) -> GpuUse:
    cells = row.split(",")
    number, samples, seconds, busy_seconds = map(int, cells[:4])
    most_busy, first, peak, total = (float(cell) if cell else None for cell in cells[4:])
    has_grown = (peak or 0) - (first or 0) > _NOISE_MB
    busy = busy_seconds / seconds if seconds else None
    return GpuUse(node, number, samples, seconds, busy, bool(most_busy), has_grown, peak, total, sampler)


def _own(listed: Mapping[int, GpuUse], facts: Mapping[str, str]) -> list[GpuUse]:
    """The tools ignore masks. Where a mask could mean several things, no GPU is the answer."""
    mask, wanted = facts["mask"].split(","), int(facts["gpus"])
    order = list(listed)
    if facts["tool"] == "nvidia-smi":
        uuids = re.findall(r"(\d+), (GPU-\S+)", facts["listing"])
        by_uuid = [next((n for n, uuid in uuids if id and uuid.startswith(id)), id) for id in mask]
        is_mixed = len({gpu.total_memory for gpu in listed.values()}) > 1  # CUDA then counts the fastest first
        if is_mixed and by_uuid == mask and facts["order"] != "PCI_BUS_ID" and len(mask) < len(listed):
            return []
        mask = by_uuid
    elif facts["tool"] != "npu-smi":
        order = _hip_order(facts["listing"], order)
        if facts["rocr"]:
            rocr, given = facts["rocr"].split(","), facts["given"].split(",")
            # Within a cgroup Slurm counts from 0, while the tool may still show the whole node.
            if facts["given"] and len(listed) > len(given) and not set(rocr) <= set(given):
                return []
            is_slurms = mask in (rocr, [""]) or len(mask) > len(rocr)  # otherwise HIP's counts within ROCr's
            mask = rocr if is_slurms else [rocr[int(id)] for id in mask if id.isdigit() and int(id) < len(rocr)]
    if not all(id.isdigit() and int(id) < len(order) for id in mask):
        return []
    visible = [listed[order[int(id)]] for id in mask]
    if facts["job"]:
        return visible
    # Outside a job, the shell's mask may show more than was asked for. Programs take the first, unless told otherwise.
    is_unclear = any(gpu.is_idle for gpu in visible[:wanted]) and not all(gpu.is_idle for gpu in visible[wanted:])
    return [] if is_unclear else visible[:wanted]


def _hip_order(listing: str, numbers: list[int]) -> list[int]:
    """AMD's tools count in bus order, and HIP in the order of the driver's nodes."""
    for label in ("HIP_ID", "NODE_ID", "Node ID"):
        places = {int(number): int(place) for number, place in re.findall(_HIP_ORDER.format(label), listing)}
        if places.keys() == set(numbers):
            return sorted(numbers, key=places.__getitem__)
    return numbers


def joined(gpus: Iterable[GpuUse]) -> list[GpuUse]:
    """One for each GPU, though several of a job's tasks used it."""
    found: dict[tuple[str, int, str], GpuUse] = {}
    for gpu in gpus:
        if other := found.get(key := (gpu.node, gpu.number, gpu.sampler)):
            gpu = gpu._replace(
                samples=gpu.samples + other.samples,
                seconds=gpu.seconds + other.seconds,
                busy=mean_busy([gpu, other]),
                was_busy=gpu.was_busy or other.was_busy,
                has_grown=gpu.has_grown or other.has_grown,
                memory=most([gpu.memory, other.memory]),
            )
        found[key] = gpu
    return sorted(found.values(), key=lambda gpu: gpu[:2])


def mean_busy(gpus: list[GpuUse]) -> float | None:
    seconds = sum(gpu.seconds for gpu in gpus)
    return sum((gpu.busy or 0) * gpu.seconds for gpu in gpus) / seconds if seconds else None


def most(values: Iterable[float | None]) -> float | None:
    """The largest that is known."""
    return max((value for value in values if value is not None), default=None)
