"""Content that tries to inherit from another experiment file, whose settings would be lost."""

import os
from collections.abc import Iterator
from pathlib import Path

from expcompile.errors import ConfigError, Problem, warning
from expcompile.plan.launch.launch_plan import LaunchPlan
from expcompile.settings.experiment_file import from_file
from expcompile.yaml.nodes import Map, strings

_KEYS = ("extends", "extend", "inherit", "inherits", "include", "includes", "import", "imports", "parent", "base")
_MOST_FILES = 20


def parents(launch_plan: LaunchPlan) -> Iterator[Problem]:
    config, document = launch_plan.config, launch_plan.config.document
    keys = (*_KEYS, "_base_", *(() if config.hydra else ("defaults",)))
    for path, node in [] if document.wrapped else list(strings(config.content.only(*keys)))[:_MOST_FILES]:
        places = (folder / f"{node.text}{end}" for folder in (document.folder, document.cwd) for end in ("", ".yaml"))
        file = next((place for place in places if place.suffix in (".yaml", ".yml") and os.path.isfile(place)), None)
        message = f"`{path[0]}` goes to the program, and expcompile takes nothing from {node.text}"
        fix = "An experiment is one file. Copy its keys here, or put shared settings in a site profile."
        own = f"\nIf `{path[0]}` is the program's own, put the meta keys under a top-level `expcompile:`."
        if file and _has_settings(file):
            yield Problem("unsupported", message, node.at, fix + own)
        elif path[0] == "extends" and (file or node.text.endswith((".yaml", ".yml"))):
            yield warning("near-miss", message, node.at, fix + own)


def _has_settings(file: Path) -> bool:
    try:
        meta = from_file(str(file)).meta
    except ConfigError:
        return False
    env = meta.section("env").only("vars", "conda_env", "venv", "modules", "setup", "container")
    return bool(env.entries) or any(isinstance(meta.entries.get(key), Map) for key in ("launch", "slurm", "nccl"))
