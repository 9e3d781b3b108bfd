"""Slurm's own settings. Compiling reads them from its file, since it must not wait for a controller."""

import os
import re
from functools import lru_cache
from pathlib import Path


def slurm_conf() -> str:
    """Without its comments; empty if this machine has none."""
    for path in (os.environ.get("SLURM_CONF"), "/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf"):
        if path and os.access(path, os.R_OK):
            return re.sub(r"#.*", "", Path(path).read_text(errors="replace"))
    return ""


def cluster_name() -> str:
    return os.environ.get("SLURM_CLUSTER_NAME") or _configured_name(os.environ.get("SLURM_CONF"))


@lru_cache(maxsize=1)  # `status` asks for each run, and a cluster keeps its name
def _configured_name(path: str | None) -> str:
    return _value("ClusterName", slurm_conf())


def array_size(settings: str, default: int) -> int:
    """The most tasks in an array that counts from 0. `settings` is slurm.conf, or what `scontrol show config` says."""
    size = _value("MaxArraySize", settings)
    lower = re.findall(r"(?i)\bmax_array_tasks=([0-9]+)", settings)  # one of the SchedulerParameters
    return min([int(size) if size.isdecimal() else default, *map(int, lower)])


def _value(name: str, settings: str) -> str:
    match = settings and re.search(rf"(?im)^\s*{name} *= *(\S+)", settings)
    return match[1] if match else ""
