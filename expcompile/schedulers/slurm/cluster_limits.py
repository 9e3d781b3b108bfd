"""Which of the live cluster's limits one job breaks, in a given partition."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from expcompile.errors import did_you_mean
from expcompile.plan.request import KEYS, Excess, Limits, ResourceRequest, amount, excesses
from expcompile.schedulers.slurm.cluster_info import Association, Cluster, Nodes, Partition, Quota

_TRES = {"time": "time", "node": "nodes", "cpu": "cpus", "mem": "memory"}


class Breach(NamedTuple):
    keys: tuple[str, ...]  # the settings that can be behind it
    message: str
    fix: str = ""


class JobRequest(NamedTuple):
    """An empty account or QOS is left to Slurm's default."""

    request: ResourceRequest
    account: str
    qos: str
    constraint: str


def _breach(excess: Excess, owner: str, fix: str = "") -> Breach:
    return Breach(excess.keys, f"the job asks for {excess.asked}, but {owner} {excess.limit}", fix)


def association(cluster: Cluster, job: JobRequest, partition: str) -> Association | None:
    """The one that Slurm would charge: that for the partition, before that for any."""
    own = (cluster.associations or []) if cluster.enforces("associations") else []
    own = [a for a in own if (a.account == job.account.lower() if job.account else a.is_default)]
    return next((a for name in (partition.lower(), "") for a in own if a.partition.lower() == name), None)


def _qos_name(job: JobRequest, own: Association | None) -> str:
    if job.qos or not own:
        return job.qos.lower()
    return own.default_qos or (own.qos[0] if len(own.qos) == 1 else "normal")


def quotas(cluster: Cluster, job: JobRequest, partition: Partition) -> list[Quota]:
    """In Slurm's order: the first that sets a limit decides it."""
    if not cluster.enforces("limits") or not cluster.qos:
        return []
    own = association(cluster, job, partition.name)
    both = [cluster.qos.get(partition.fields.get("QoS", "").lower()), cluster.qos.get(_qos_name(job, own))]
    if both[1] and "OverPartQOS" in both[1].flags:
        both.reverse()
    return [quota for quota in (*both, own and own.quota) if quota]


def policy_breaches(cluster: Cluster, job: JobRequest, partition: Partition) -> Iterator[Breach]:
    """Limits that many clusters enforce only by leaving the job in the queue for ever."""
    where, own = f"the partition `{partition.name}`", association(cluster, job, partition.name)
    if own and not cluster.rewrites_jobs:  # a plug-in may give the job another account or QOS
        line = not partition.admits("Accounts", own.account) and cluster.lineage(own.account)
        if line and not partition.admits("Accounts", *line):
            yield Breach(("slurm.account", "slurm.partition"), f"{where} does not take the account `{own.account}`")
        if not partition.admits("Qos", qos := _qos_name(job, own)):
            yield Breach(("slurm.qos", "slurm.partition"), f"{where} does not take the QOS `{qos}`")
    request, limits, ruling = job.request, partition.limits, quotas(cluster, job, partition)
    lifted = {"PartitionTimeLimit": "time", "PartitionMaxNodes": "nodes", "PartitionMinNodes": "min_nodes"}
    for flag, field in lifted.items():
        if any(flag in quota.flags for quota in ruling):
            limits = limits._replace(**{field: getattr(Limits(), field)})
    for excess in excesses(request, limits):
        yield _breach(excess, where)

    each: dict[str, float] = {"node": 1, "cpu": request.cpus, "mem": request.memory}
    for resource in request.resources:
        each |= {f"gres/{resource.name}": resource.amount, f"gres/{resource}": resource.amount}
    totals = {"time": request.time} | {name: value * request.nodes for name, value in each.items()}
    for name, asked in totals.items():
        quota = next((quota for quota in ruling if name in quota.totals), None)
        if quota and asked > quota.totals[name]:
            what = _TRES.get(name, "gpus")
            overall = "" if what in ("time", "nodes") else " in all"
            excess = Excess(KEYS[what], amount(what, asked) + overall, f"allows {amount(what, quota.totals[name])}")
            yield _breach(excess, quota.owner)


def access_breaches(cluster: Cluster, job: JobRequest, partition: Partition) -> Iterator[Breach]:
    where, own = f"the partition `{partition.name}`", association(cluster, job, partition.name)
    if (state := partition.fields.get("State")) in ("DRAIN", "INACTIVE"):
        yield Breach(("slurm.partition",), f"{where} takes no jobs now: its state is {state}")
    if cluster.enforces("associations") and cluster.associations and not own:
        accounts = sorted({a.account for a in cluster.associations if a.partition in ("", partition.name)})
        named = f"the account `{job.account}`" if job.account else "your default account"
        fix = f"Your accounts there are {', '.join(accounts)}." if accounts else ""
        yield Breach(("slurm.account",), f"you cannot use {named} in {where}", fix)
    if job.qos and own and cluster.enforces("qos") and job.qos.lower() not in own.qos:
        fix = did_you_mean(job.qos, own.qos, f"It can use {', '.join(own.qos)}.")
        yield Breach(("slurm.qos",), f"the account `{own.account}` cannot use the QOS `{job.qos}`", fix)


def hardware_breaches(cluster: Cluster, job: JobRequest, partition: Partition) -> Iterator[Breach]:
    if cluster.nodes is None or partition.name not in cluster.nodes:
        return
    request, where, every = job.request, f"the partition `{partition.name}`", cluster.nodes[partition.name]
    nodes = [kind for kind in every if _has_features(kind, job.constraint)]
    if every and not nodes:
        features = ", ".join(sorted({feature for kind in every for feature in kind.features}))
        fix = f"Its features are {features}." if features else "Its nodes have no features."
        yield Breach(("slurm.constraint",), f"no node of {where} meets the constraint `{job.constraint}`", fix)
        return
    cpus, memory = (max((getattr(kind, size) for kind in nodes), default=math.inf) for size in ("cpus", "memory"))
    found = [_breach(excess, where) for excess in excesses(request, Limits(cpus=cpus, memory=memory))]
    for resource in request.resources:
        most = max((resource.found_in(kind.resources) for kind in nodes), default=0)
        if resource.amount > most:
            present = ", ".join(sorted({f"`{other}`" for kind in nodes for other in kind.resources}))
            fix = f"It has {present}; `expcompile site detect` writes a profile that asks for them." if present else ""
            excess = Excess(KEYS["gpus"], f"{resource.amount} of `{resource}` a node", f"has {most or 'none'}")
            found.append(_breach(excess, where, "" if most else fix))
    large = (kind for kind in nodes if request.cpus <= kind.cpus and request.memory <= kind.memory)
    fitting = sum(k.number for k in large if all(r.amount <= r.found_in(k.resources) for r in request.resources))
    if not found and request.nodes > fitting:
        such = "" if fitting == sum(kind.number for kind in every) else " that can meet the rest of the request"
        found.append(_breach(Excess(KEYS["nodes"], amount("nodes", request.nodes), f"has {fitting}{such}"), where))
    yield from found


def _has_features(nodes: Nodes, constraint: str) -> bool:
    """Counts, brackets and a mix of `&` and `|` are left to sbatch."""
    if re.fullmatch(r"[\w.-]+([&,][\w.-]+)*", constraint):
        return set(re.split("[&,]", constraint)) <= nodes.features
    return not re.fullmatch(r"[\w.|-]+", constraint) or not nodes.features.isdisjoint(constraint.split("|"))


def all_breaches(cluster: Cluster, job: JobRequest, partition: Partition) -> list[Breach]:
    checks = (access_breaches, policy_breaches, hardware_breaches)
    found: dict[tuple[str, ...], Breach] = {}
    for breach in (breach for check in checks for breach in check(cluster, job, partition)):
        found.setdefault(breach.keys, breach)
    return list(found.values())


def where_it_fits(cluster: Cluster, job: JobRequest) -> str:
    if not cluster.partitions or not cluster.nodes:
        return ""
    candidates = (p for p in cluster.partitions.values() if p.is_open and cluster.nodes.get(p.name))
    names = [p.name for p in candidates if not all_breaches(cluster, job, p)]
    return f"It would fit in {', '.join(names)}." if names else "It would fit in no open partition."
