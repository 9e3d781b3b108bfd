"""Probing a partition's nodes, and storing what was found."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from expcompile.api.experiment import load
from expcompile.errors import Location, UsageError
from expcompile.files import write_atomic
from expcompile.phrases import one_line, say
from expcompile.plan.gres import GPU_NAMES
from expcompile.plan.planner import slurm_job_scripts
from expcompile.schedulers.slurm.cluster_info import Cluster
from expcompile.schedulers.slurm.node_probe import probe
from expcompile.sites.node_facts import probe_file
from expcompile.yaml.nodes import map_of
from expcompile.yaml.references import escape
from expcompile.yaml.writer import to_yaml

_FOLDER_VARIABLES = ("HOME", "SCRATCH", "WORK", "STORE", "PROJECT", "HF_HOME")


class ProbedNodes(NamedTuple):
    node: str
    path: Path
    facts: dict[str, Any]
    text: str  # of the file


def probe_nodes(
    partition: str | None = None,
    overrides: Sequence[str] = (),
    site: str | None = None,
    address: str | None = None,
    notify: Callable[[str], None] = say,
) -> ProbedNodes:
    """Waits for one job of a few seconds, which has a GPU if the partition has any. `overrides` are of meta keys."""
    cluster = Cluster()

    def request(gpus: int) -> Any:
        slurm = {"time": "2", "cpus_per_task": 1, **({"partition": escape(partition)} if partition else {})}
        launch = {"command": ["true"], "config_style": "none", "num_gpus": gpus}
        return load({"name": "probe", "launch": launch, "slurm": slurm}, overrides, site).plan

    plan = request(1)
    name = str(plan.launch_plans[0].directives.get("partition") or cluster.default_partition)
    kinds = (cluster.nodes or {}).get(name, [])
    if kinds and not any(resource.name in GPU_NAMES for kind in kinds for resource in kind.resources):
        plan = request(0)
    address = address or plan.config.profile.site.probe_address
    if not address.startswith(("http://", "https://")):
        raise UsageError(f"the address to probe must start with http:// or https://, not `{address}`")
    directives = slurm_job_scripts(plan, chained=False)[0].directives
    folders = (os.getcwd(), *(os.environ.get(variable, "") for variable in _FOLDER_VARIABLES))
    found = probe(directives, address, {os.path.realpath(folder) for folder in folders if folder}, notify)
    for note in found.notes:
        notify(f"note: {note}")
    about = one_line(f"The node {found.node} of the partition {found.partition}, probed on {time.strftime('%F')}")
    text = f"# {about}\n{to_yaml(map_of(found.facts, Location('')))}"
    # A job that names no partition gets the default one.
    is_default = found.partition == cluster.default_partition or "partition" not in directives
    paths = [probe_file({**directives, "partition": name}) for name in (found.partition, *["(default)"] * is_default)]
    for path in paths:
        write_atomic(path, text)
    return ProbedNodes(found.node, paths[0], found.facts, text)
