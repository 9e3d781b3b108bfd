"""What is known of the compute nodes: what `site probe` has stored, under what the profile states."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from expcompile.errors import Location
from expcompile.settings.field_types import Reader, References
from expcompile.settings.sections import Record
from expcompile.settings.slurm_conf import cluster_name
from expcompile.sites.profile_format import NodeFacts
from expcompile.sites.profiles import SiteProfile, user_folder
from expcompile.yaml.files import read_text
from expcompile.yaml.reader import parse_mapping

Directives = Mapping[str, str | bool]


def probe_file(directives: Directives) -> Path:
    """At some sites a constraint picks the nodes, and no partition is named."""
    partition = directives.get("partition") or os.environ.get("SBATCH_PARTITION") or "(default)"
    name = "+".join(map(str, filter(None, (partition, directives.get("constraint")))))
    cluster, name = (
        re.sub(r"[/\0]|^\.", "_", str(part)) for part in (directives.get("clusters") or cluster_name(), name)
    )
    return user_folder() / "nodes" / cluster / f"{name[:200]}.yaml"


def node_facts(profile: SiteProfile, directives: Directives) -> NodeFacts | None:
    """None if nothing is known. Of several partitions, the first one that was probed speaks for the others."""
    partitions = str(directives.get("partition", "")).split(",")
    asked = ({**directives, "partition": name} for name in partitions)
    files = (probe_file(options) for one in asked for options in (one, {**one, "constraint": ""}))
    is_probed = os.path.isdir(f"{user_folder()}/nodes")
    layers = [terms.nodes for terms in profile.layers().values() if terms.nodes]
    if is_probed and (file := next(filter(os.path.isfile, map(str, files)), None)):
        tree = parse_mapping(read_text(file), Location(file, origin="site"), [])
        layers.insert(0, Reader(References()).checked(Record(NodeFacts), tree, "", ()))
    if not layers:
        return None
    known = {key: value for layer in layers for key, value in vars(layer).items() if value not in (None, ())}
    return NodeFacts(**known | {"mounts": {path: is_seen for one in layers for path, is_seen in one.mounts.items()}})


def mount_of(mounts: Mapping[str, bool | None], path: str) -> str | None:
    """The longest of these folders that holds the path."""
    folders = (folder for folder in mounts if f"{path}/".startswith(f"{folder.rstrip('/')}/"))
    return max(folders, key=len, default=None)


def is_mounted(mounts: Mapping[str, bool | None], path: str) -> bool:
    return mounts.get(mount_of(mounts, path) or "") is not False
