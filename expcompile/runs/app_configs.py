"""Holding the config that a Hydra app composes today against the one that it saved when it ran."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from pathlib import Path

from expcompile.errors import ConfigError, Location
from expcompile.files import read_text
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.plan.plan import Plan
from expcompile.runs.folder import RunFolder
from expcompile.yaml.nodes import Map, Node, Scalar, Seq, to_python
from expcompile.yaml.reader import parse

_SAVED = ("hydra/.hydra/config.yaml", "hydra/.hydra/rank0/config.yaml")


def ran_another_config(run: RunFolder, plan: Plan) -> Callable[[LaunchPlan, str], bool]:
    """Asked for each task. A fingerprint misses an edit that a job saw and that was then undone."""

    @cache
    def was_edited(folder: Path) -> bool:
        return any(path.lstat().st_ctime > run.record.created for path in folder.rglob("*.yaml"))

    def differs(launch_plan: LaunchPlan, folder: str) -> bool:
        hydra = launch_plan.config.hydra
        if not (hydra and hydra.composed and hydra.app.inspectable and hydra.app.config_dir):
            return False
        saved = _saved(folder) if was_edited(hydra.app.config_dir) else None
        return saved is not None and not _agree(saved.without("description"), hydra.composed.without("description"))

    return differs


def _saved(folder: str) -> Map | None:
    text = next(filter(None, (read_text(f"{folder}/{name}") for name in _SAVED)), "")
    try:
        tree = parse(text, Location(folder), [])
    except ConfigError:
        return None
    return tree if isinstance(tree, Map) else None


def _agree(saved: Node, today: Node) -> bool:
    """Interpolations are left to the fingerprint, since compiling fills some in and a sweep adds some."""
    if any(isinstance(node, Scalar) and "${" in node.text for node in (saved, today)):
        return True
    if isinstance(saved, Map) and isinstance(today, Map):
        own, other = saved.entries, today.entries
        return own.keys() == other.keys() and all(_agree(own[key], other[key]) for key in own)
    if isinstance(saved, Seq) and isinstance(today, Seq):
        return len(saved.items) == len(today.items) and all(map(_agree, saved.items, today.items))
    return repr(to_python(saved)) == repr(to_python(today))
