"""A job's `#SBATCH` options as amounts, and how they compare with limits, whether a profile's or a cluster's."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from expcompile.phrases import counted
from expcompile.plan.gres import GPU_NAMES, Resource, asked_by, resources
from expcompile.settings.sbatch_options import clock, megabytes, seconds

_GPU_KEYS = ("slurm.gres", "slurm.gpus_per_node", "slurm.gpus_per_task", "slurm.gpus", "launch.num_gpus")
# The settings that can be behind each amount, the likeliest first.
KEYS = {
    "time": ("slurm.time",),
    "nodes": ("slurm.nodes", "launch.num_nodes"),
    "gpus": _GPU_KEYS,
    "cpus": ("slurm.cpus_per_task", "slurm.cpus_per_gpu", "slurm.mincpus", "launch.procs_per_node", "launch.num_gpus"),
    "memory": ("slurm.mem", "slurm.mem_per_cpu", "slurm.mem_per_gpu"),
}


class ResourceRequest(NamedTuple):
    """The least that the job can start with. `cpus`, `memory` and `gpus` are for each node."""

    time: float  # in seconds; 0 if the partition decides
    nodes: int
    cpus: int
    memory: float  # in MB; 0 if Slurm decides
    gpus: int
    resources: tuple[Resource, ...]


def read_request(options: Mapping[str, str | bool], gpus: int) -> ResourceRequest:
    """`gpus` counts where the options ask for a device that is not called `gpu`."""

    def count(option: str, default: int = 0) -> int:
        digits = re.match(r"[0-9]{1,18}", str(options.get(option)))  # of a range, its lower end
        return int(digits[0]) if digits else default

    nodes = count("nodes", 1) or 1
    tasks = count("ntasks-per-node") or math.ceil(count("ntasks", 1) / nodes)
    asked = resources(str(options.get("gres", "")))
    for option, factor in (("gpus-per-node", 1), ("gpus-per-task", tasks), ("gpus", 1 / nodes)):
        if option in options and not any(resource.name == "gpu" for resource in asked):
            each = asked_by(option, str(options[option]))
            asked += tuple(gpu._replace(amount=math.ceil(round(gpu.amount * factor, 6))) for gpu in each)
    gpus = sum(resource.amount for resource in asked if resource.name in GPU_NAMES) or gpus
    cpus = max(count("cpus-per-task", 1) * tasks, count("cpus-per-gpu") * gpus, count("mincpus"))
    sizes = (("mem", 1), ("mem-per-cpu", cpus), ("mem-per-gpu", gpus))
    given = ((str(options.get(option)), factor) for option, factor in sizes)
    memory = max((megabytes(size) * n for size, n in given if re.fullmatch(r"[0-9]{1,18}[KMGT]?", size)), default=0)
    time = seconds(str(options.get("time")))
    return ResourceRequest(0 if time is None else time or math.inf, nodes, cpus, memory, gpus, asked)


class Limits(NamedTuple):
    """In the units of a request."""

    time: float = math.inf
    nodes: float = math.inf
    gpus: float = math.inf
    cpus: float = math.inf
    memory: float = math.inf
    min_nodes: float = 0


class Excess(NamedTuple):
    """Reads as: the job asks for `asked`, but its partition, or the like, `limit`."""

    keys: tuple[str, ...]
    asked: str
    limit: str


def excesses(request: ResourceRequest, limits: Limits) -> Iterator[Excess]:
    for what, keys in KEYS.items():
        asked, limit = getattr(request, what), getattr(limits, what)
        if asked > limit:
            each = "" if what in ("time", "nodes") else " a node"
            yield Excess(keys, amount(what, asked) + each, f"allows {amount(what, limit)}")
    if request.nodes < limits.min_nodes:
        yield Excess(KEYS["nodes"], amount("nodes", request.nodes), f"takes no fewer than {limits.min_nodes:.0f}")


def amount(what: str, value: float) -> str:
    if what == "time":
        return "unlimited time" if math.isinf(value) else clock(value)
    if what == "memory":
        return f"{value / 1024:.0f}G of memory" if value % 1024 == 0 else f"{value:.0f}M of memory"
    return counted(value, {"nodes": "node", "gpus": "GPU", "cpus": "CPU"}.get(what, what))
