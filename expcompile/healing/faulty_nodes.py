"""The nodes on which this user's jobs have failed, for later submissions to be told."""

import contextlib
import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator

from expcompile.errors import UsageError
from expcompile.files import list_folder, read_text, write_atomic
from expcompile.healing.starts import Start
from expcompile.runs.lookup import state_folder
from expcompile.settings.slurm_conf import cluster_name

DAYS = 7


def place_of(start: Start) -> str:
    """The line at which it stalled."""
    found = re.search(r" (?:is|are) at ([^;(]+)", start.cause) if start.group == "stall" else None
    return found[1].strip() if found else ""


def note(start: Start) -> None:
    """A file for each fault, since appending is not safe on NFS. Some nodes cannot write in the home folder."""
    fault = {"node": start.node, "cluster": os.environ.get("SLURM_CLUSTER_NAME", ""), "cause": start.cause}
    if start.node:
        with contextlib.suppress(UsageError):
            name = f"{start.start:.0f}-{start.job}.{start.restarts}"
            # The cause is a line of the log, and the run may be closed to others.
            write_atomic(f"{state_folder()}/faults/{name}", json.dumps(fault | {"place": place_of(start)}), 0o600)


def _recent() -> Iterator[dict[str, str]]:
    folder = f"{state_folder()}/faults"
    for path in (f"{folder}/{name}" for name in sorted(list_folder(folder))):
        with contextlib.suppress(OSError, ValueError, TypeError, LookupError):
            if os.path.getmtime(path) < time.time() - DAYS * 86400:
                os.unlink(path)
            else:
                fault = json.loads(read_text(path) or "")
                yield {key: str(fault[key]) for key in ("node", "cluster", "cause", "place")}


def warnings(excluded: str, clusters: str) -> Iterator[str]:
    """For a job with this `--exclude` and `--clusters`."""
    here = (clusters or cluster_name()).split(",")
    faults = [fault for fault in _recent() if fault["cluster"] in here or here == [""]]
    nodes_at, causes = defaultdict(set), defaultdict(list)
    for fault in faults:
        nodes_at[fault["place"]].add(fault["node"])
    for fault in faults:
        if not fault["place"] or len(nodes_at[fault["place"]]) == 1:  # a line that stalls on any node is to blame
            causes[fault["node"]].append(fault["cause"])
    if repeated := [node for node in causes if causes[node][1:]]:
        from expcompile.healing.own_job import hostnames

        repeated = sorted(set(repeated) - set(hostnames(excluded)))
    for node in repeated:
        avoiding = ",".join(filter(None, (excluded, *repeated)))
        yield (
            f"warning: {node} has failed {len(causes[node])} times in your jobs of the last {DAYS} days, "
            f"last with: {causes[node][-1]}. To avoid it, set `slurm.exclude: {avoiding}`, and tell the cluster's staff"
        )
