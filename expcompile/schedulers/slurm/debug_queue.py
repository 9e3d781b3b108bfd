"""Where a rehearsal runs: in the site's debug partition or QOS if it fits there, and else where the real job does."""

from __future__ import annotations

import re

from expcompile.errors import ConfigError, OverLimitError
from expcompile.plan.plan import Plan
from expcompile.plan.rehearsal.planner import MAX_NODES, RehearsalPlan, plan_rehearsal, settings_of
from expcompile.resolve.config import ResolvedConfig
from expcompile.schedulers.slurm.cluster_info import Cluster
from expcompile.schedulers.slurm.live_check import problems_of
from expcompile.settings.sbatch_options import Options

_DEBUG = re.compile(r"(?i)debug|devel|(?<![a-z])(dev|test)(?![a-z])|^gpu(dev|test)")
_MOST_TRIED = 3  # each costs a call of sbatch


def placed_rehearsal(real: Plan, folder: str, live: bool) -> RehearsalPlan:
    """Without `live`, only the profile is asked."""
    cluster = Cluster() if live else None
    plain, own = plan_rehearsal(real, folder, {}), settings_of(real)
    is_placed = {"partition", "qos"} & own.slurm.keys() or any(
        re.search(r"slurm\.(partition|qos)=", o) for o in own.overrides
    )
    passed_over, largest = [], max(plain.plan.launch_plans, key=lambda one: one.gpus)
    for place in [] if is_placed else debug_places(largest.config, cluster):
        for nodes in range(min(MAX_NODES, max(one.layout.nodes for one in real.launch_plans)), 0, -1):
            try:
                planned = plan_rehearsal(real, folder, place, nodes)
            except ConfigError:  # a rule of the site's
                continue
            if not (cluster and problems_of(cluster, planned.job)):
                return planned
        passed_over += [f"`{name}`" for name in place.values()]
    if errors := [p for p in (problems_of(cluster, plain.job) if cluster else ()) if p.severity == "error"]:
        fix = "Change the rehearsal's request under `launch.rehearsal`."
        raise OverLimitError(
            *(p._replace(message=f"in the rehearsal, {p.message}", fix=f"{p.fix}\n{fix}") for p in errors)
        )
    notes = [f"the rehearsal does not fit {' or '.join(passed_over)}, so it queues with the job"] * bool(passed_over)
    return plain._replace(notes=[*notes, *plain.notes])


def debug_places(config: ResolvedConfig, cluster: Cluster | None) -> list[Options]:
    """The profile's, or else those whose names say so; first the ones that are named after the job's own."""
    stated = [terms.debug for terms in config.profile.layers().values() if terms.debug is not None]
    if stated:
        return list(filter(None, stated[-1:]))
    partitions = list(config.profile.site.partitions)
    if cluster and cluster.partitions and "clusters" not in config.settings.slurm:
        partitions = [name for name, partition in cluster.partitions.items() if partition.is_open]
    granted = cluster.associations if cluster and cluster.enforces("qos") else None
    places: list[Options] = []
    for option, names in (("partition", partitions), ("qos", {name for one in granted or () for name in one.qos})):
        own = str(config.settings.slurm.get(option) or "")
        if _DEBUG.search(own):
            return []
        ordered = sorted(filter(_DEBUG.search, names), key=lambda name: (own not in name, len(name), name))
        places += [{option: name} for name in ordered[:_MOST_TRIED]]
    return places
