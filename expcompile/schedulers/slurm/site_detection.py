"""A site profile, written from what the live cluster says about itself."""

import math
import re
from typing import Any

from expcompile.errors import SlurmError
from expcompile.schedulers.slurm.cluster_info import Cluster, Nodes, Partition
from expcompile.settings.sbatch_options import clock
from expcompile.sites.profile_format import FORMAT

_DEVICES = {"gpu": "cuda", "dcu": "dcu", "npu": "ascend"}  # by the resource's name; the first that is there is used
_AMD_MODEL = re.compile(r"mi\d|amd|instinct|radeon", re.IGNORECASE)


def detect_profile() -> tuple[str, dict[str, Any], list[str]]:
    """Its name, its keys, and notes on what could not be found out."""
    cluster = Cluster(timeout=30)
    if not (cluster.config and cluster.partitions and cluster.nodes):
        raise SlurmError(f"cannot read the cluster: {'; '.join(cluster.skipped) or 'it reports no partitions'}")
    nodes = cluster.nodes
    usable = [p for p in cluster.partitions.values() if p.fields.get("Hidden") != "YES" and nodes.get(p.name)]
    name = cluster.setting("ClusterName") or "cluster"
    profile: dict[str, Any] = {
        "format": FORMAT,
        "description": f"The cluster {name}",
        "status": f"Detected on Slurm {cluster.setting('SLURM_VERSION')}",
        "extends": "generic",
        "match": {"cluster": name},
    }
    notes = ["Slurm does not know about modules, network variables or a host suffix; add those that the site needs"]
    preferred = sorted((p for p in usable if p.is_open), key=lambda p: p.name != cluster.default_partition)
    if cluster.rewrites_jobs:
        notes.append("a plug-in of the site's checks jobs, so it may have rules that this profile lacks")
    if preferred:
        profile["defaults"] = {"slurm": {"partition": preferred[0].name}}
    with_gpus = next((p for p in preferred if _resource(nodes[p.name])), None)
    if with_gpus:
        profile["gpu_request"] = _gpu_request(cluster, with_gpus, _resource(nodes[with_gpus.name]), notes)
        if with_gpus is not preferred[0]:
            defaults = {"slurm": {"partition": with_gpus.name}}
            profile["rules"] = {"gpu_jobs": {"when": {"launch.num_gpus": "[1-9]*"}, "defaults": defaults}}
    own = cluster.associations if cluster.enforces("associations") else None
    if own and not any(association.is_default for association in own):
        profile["required"] = ["account"]
    if cluster.max_array_size:
        profile["max_array_size"] = cluster.max_array_size
    usual = _resource(nodes[with_gpus.name]) if with_gpus else "gpu"
    profile["partitions"] = {p.name: _terms(p, nodes[p.name], usual) for p in usable}
    return re.sub(r"[^\w-]+", "_", name), profile, [*notes, *cluster.notes()]


def _resource(nodes: list[Nodes]) -> str:
    present = {resource.name for kind in nodes for resource in kind.resources if resource.amount}
    return next((name for name in _DEVICES if name in present), "")


def _gpu_request(cluster: Cluster, partition: Partition, resource: str, notes: list[str]) -> str:
    """The first spelling that the cluster takes, since sites refuse all but their own."""
    usual = f"gres={resource}:{{count}}"
    said = ""
    for spelling in (usual, *(("gpus-per-node={count}", "gpus={total}") if resource == "gpu" else ())):
        options = [f"--partition={partition.name}", "--nodes=1", "--time=1", f"--{spelling.format(count=1, total=1)}"]
        try:
            cluster.call("the GPU request", ["sbatch", "--test-only", *options], stdin="#!/bin/bash\n:\n")
            return spelling
        except SlurmError as error:
            said = said or " ".join(str(error).split())
    notes.append(f"`gpu_request` is a guess, since sbatch refused a job with one GPU: {said}")
    return usual


def _terms(partition: Partition, nodes: list[Nodes], usual_resource: str) -> dict[str, Any]:
    limits, resource = partition.limits, _resource(nodes)
    cpus = [int(min(kind.cpus, limits.cpus)) for kind in nodes]
    gpus = [sum(found.amount for found in kind.resources if found.name == resource) for kind in nodes]
    terms: dict[str, Any] = {}
    if resource:
        is_amd = any(_AMD_MODEL.search(found.model) for kind in nodes for found in kind.resources)
        if (device := "rocm" if is_amd and resource == "gpu" else _DEVICES[resource]) != "cuda":
            terms["defaults"] = {"launch": {"device": device}}
        if resource != usual_resource:
            terms["gpu_request"] = f"gres={resource}:{{count}}"
        terms["cpus_per_gpu"] = max(1, min(cores // count for cores, count in zip(cpus, gpus, strict=True) if count))
    if not math.isinf(limits.time):
        terms["max_time"] = clock(limits.time)
    terms |= {"max_nodes": int(min(limits.nodes, sum(kind.number for kind in nodes))), "max_gpus": max(gpus)}
    return terms | {"max_cpus": max(cpus), "max_mem": f"{min(limits.memory, max(k.memory for k in nodes)):.0f}M"}
