"""What a job asks Slurm about itself, and the changes that it makes to its own request."""

import contextlib
import math
import re
import time
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from expcompile.errors import SlurmError
from expcompile.schedulers.slurm.commands import call
from expcompile.settings.sbatch_options import clock, megabytes, seconds


class Change(NamedTuple):
    """`field` is for `scontrol update`. Without one, `text` says why there is no change."""

    field: str
    text: str


class Node(NamedTuple):
    name: str
    state: str
    gres: str
    features: str
    memory: str

    @property
    def is_down(self) -> bool:
        return bool(re.match(r"down|fail|.*\*", self.state))  # a star means that it does not respond


def _shown(*what: str) -> dict[str, str]:
    # The first of a name is Slurm's; a later one may be part of a comment or a path.
    return dict(reversed(re.findall(r"(\S+?)=(\S*)", call(["scontrol", "--oneliner", "show", *what]).stdout)))


def hostnames(nodes: str) -> list[str]:
    return [] if nodes in ("", "(null)") else call(["scontrol", "show", "hostnames", nodes]).stdout.split()


def _nodes(*choice: str) -> list[Node]:
    lines = call(["sinfo", "--noheader", "--Node", *choice, "--format=%N|%T|%G|%f|%m"]).stdout.splitlines()
    return [Node(*line.split("|")) for line in dict.fromkeys(lines) if line.count("|") == 4]


def down_among(nodes: str) -> str:
    return next((node.name for node in _nodes("--all", f"--nodes={nodes}") if node.is_down), "")


def went_down_among(nodes: str, since: float) -> str:
    """It may be back already. Only the accounts remember that, and some sites hide them."""
    start = time.strftime("Start=%Y-%m-%dT%H:%M:%S", time.localtime(since))
    with contextlib.suppress(SlurmError):
        events = call(
            ["sacctmgr", "-nP", "show", "event", f"Nodes={nodes}", start, "format=NodeName,State"], timeout=15
        )
        return next(iter(re.findall(r"(?m)^([^|]+)\|(?:DOWN|FAIL)", events.stdout)), "")
    return ""


class OwnJob:
    def __init__(self, id: str) -> None:
        self.id = id

    @cached_property
    def fields(self) -> dict[str, str]:
        return _shown("job", self.id)

    @cached_property
    def partition(self) -> dict[str, str]:
        return _shown("partition", self.fields["Partition"].partition(",")[0])

    @property
    def has_timed_out(self) -> bool:
        return self.fields["JobState"] in ("COMPLETING", "TIMEOUT") and self.fields["Reason"] == "TimeLimit"

    def accounted_ending(self, restarts: int) -> str:
        """How the start after that many restarts ended. Some sites keep no accounts."""
        command = ["sacct", "--noheader", "--parsable2", "--allocations", "--duplicates", "--format=State"]
        with contextlib.suppress(SlurmError, IndexError):
            return call([*command, f"--jobs={self.id}"], timeout=15).stdout.splitlines()[restarts]
        return ""

    def more_time(self, factor: float) -> Change:
        limits = [self.partition["MaxTime"]]
        names = ",".join({self.fields["QOS"], self.partition["QoS"]})
        with contextlib.suppress(SlurmError):  # Slurm kills the job a few seconds after its time limit
            limits += call(["sacctmgr", "-nP", "show", "qos", names, "format=MaxWall"], timeout=2).stdout.split()
        had, most = seconds(self.fields["TimeLimit"]) or 0, min(seconds(limit) or math.inf for limit in limits)
        wanted = min(math.ceil(had * factor / 60) * 60, most)
        if wanted <= had:
            return Change("", f"{clock(had)} is all the time that the partition and the QOS allow")
        return Change(f"TimeLimit={clock(wanted)}", f"with a time limit of {clock(wanted)}")

    def more_memory(self, factor: float) -> Change:
        if "MemPerTres" in self.fields:
            return Change("", "Slurm cannot change `mem_per_gpu` in a job; use `slurm.mem`")
        field = "MinMemoryCPU" if "MinMemoryCPU" in self.fields else "MinMemoryNode"
        nodes = _nodes("--all", f"--nodes={self.fields['NodeList']}")
        cpus = math.ceil(int(self.fields["NumCPUs"]) / int(self.fields["NumNodes"].partition("-")[0]))
        reserved = int(_shown("node", nodes[0].name).get("MemSpecLimit", 0))
        limits = [int(node.memory) - reserved for node in nodes]
        for name, count in (("MaxMemPerNode", 1), ("MaxMemPerCPU", cpus)):
            limits += [int(limit) * count] if (limit := self.partition.get(name, "")).isdigit() else []
        size = re.fullmatch(r"([\d.]+)(\D?)", self.fields[field])  # scontrol writes 1536M as 1.50G
        had = float(size[1]) * megabytes(f"1{size[2]}") if size else 0
        wanted = min(math.ceil(had * factor), min(limits) // (cpus if field == "MinMemoryCPU" else 1))
        if wanted <= had or not had:
            return Change("", "it had all the memory that the partition and its nodes allow")
        return Change(f"{field}={wanted}", f"with {wanted} MB for each {'CPU' if field == 'MinMemoryCPU' else 'node'}")

    def away_from(self, faulty: Collection[str]) -> Change:
        """Unless the job could then never start."""
        if not faulty:
            return Change("", "")
        names, nodes = ", ".join(sorted(faulty)), _nodes(f"--partition={self.fields['Partition']}")
        if set(faulty) & set(hostnames(self.fields["ReqNodeList"])):
            return Change("", f"though `nodelist` keeps it on {names}")
        excluded, used = {*faulty, *hostnames(self.fields["ExcNodeList"])}, hostnames(self.fields["NodeList"])
        features = set(re.findall(r"[\w.-]+", self.fields["Features"]))

        def sort_of(node: Node) -> tuple[str, frozenset[str]]:
            return re.sub(r"\(.*?\)", "", node.gres), frozenset(features.intersection(node.features.split(",")))

        sorts = {sort_of(node) for node in nodes if node.name in used}
        if len({node.name for node in nodes if sort_of(node) in sorts} - excluded) < len(used):
            return Change("", f"though the partition has too few such nodes to do without {names}")
        return Change(f"ExcNodeList={','.join(sorted(excluded))}", f"away from {names}")

    def requeue(self) -> bool:
        """`Incomplete` makes Slurm itself pass over a job that was cancelled a moment ago. It does so in silence."""
        call(["scontrol", "requeue", *([] if self.has_timed_out else ["Incomplete"]), self.id])
        return int(_shown("job", self.id)["Restarts"]) > int(self.fields["Restarts"])

    def update(self, change: Change) -> None:
        """Once it is pending again: only then may a user ask for more."""
        if change.field:
            call(["scontrol", "update", f"JobId={self.id}", change.field])
