"""The Python packages that a run's jobs had. templates/snapshot/expcompile_packages.py notes them."""

import os
from collections.abc import Iterable, Mapping

from expcompile.files import list_folder, read_text
from expcompile.runs.folder import RunFolder


def _noted(run: RunFolder) -> list[str]:
    names = sorted(name for name in list_folder(f"{run.folder}/.packages") if not name.startswith("."))
    return [line for name in names for line in (read_text(f"{run.folder}/.packages/{name}") or "").splitlines()]


def _versions(paths: Iterable[str]) -> dict[str, str]:
    """From names such as torch-2.5.1.dist-info. A run's stages may have had several versions."""
    found: dict[str, set[str]] = {}
    for path in paths:
        name, version, *_ = (*os.path.basename(path).rpartition(".")[0].split("-"), "unknown")
        found.setdefault(name.lower().replace("_", "-"), set()).add(version)
    return {name: ", ".join(sorted(versions)) for name, versions in found.items()}


def packages_then(run: RunFolder) -> dict[str, str]:
    return _versions(_noted(run))


def packages_now(run: RunFolder) -> dict[str, str]:
    """In the same environments. Empty if this machine cannot see one of them, as that of a container."""
    places = {os.path.dirname(path) for path in _noted(run)}
    names = (name for place in places for name in list_folder(place) if name.endswith("-info"))
    return _versions(names) if all(map(os.path.isdir, places)) else {}


def changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    names = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
    return [f"{name}: {old.get(name, '(none)')} -> {new.get(name, '(none)')}" for name in names]
