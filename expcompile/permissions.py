"""A copy is no more open than its source."""

import os
from collections.abc import Iterable

from expcompile.resolve.config import ResolvedConfig
from expcompile.yaml.nodes import walk


def closed_bits(sources: Iterable[str], place: str) -> int:
    """The permission bits to withhold from a file in the folder `place` that holds the text of these files."""
    place = os.path.realpath(place)
    existing = place
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    group = facts.st_gid if (facts := os.stat(existing)).st_mode & 0o2000 else os.getegid()
    closed = 0
    for path in map(os.path.realpath, filter(os.path.exists, sources)):
        needed = 0o4  # to read it, and then to pass through each folder that does not guard `place` as well
        while not f"{place}/".startswith(f"{path.rstrip('/')}/"):
            facts = os.stat(path)
            closed |= 0 if facts.st_mode & needed else 0o007
            closed |= 0 if facts.st_mode & (needed << 3 if facts.st_gid == group else needed) else 0o070
            path, needed = os.path.dirname(path), 0o1
    return closed


def closed_for(experiments: Iterable[ResolvedConfig], place: str) -> int:
    """The same for what is compiled from these."""
    sources: set[str] = set()
    for experiment in experiments:
        sources.update((experiment.document.file, *experiment.document.bases))
        sources.update(at.file for at in experiment.origins.values() if at.origin == "site")
        layers = experiment.profile.layers().values()
        sources.update(node.at.file for terms in layers if terms.content for _, node in walk(terms.content))
        groups = experiment.settings.launch.compose
        if groups and "compose" in experiment.document.meta.section("launch").entries:
            from expcompile.resolve.config_groups import groups_folder

            sources.update(map(str, groups_folder(experiment.document, groups).rglob("*.yaml")))
        sources.update(experiment.hydra.config_paths if experiment.hydra else ())
    return closed_bits(sources, place)
