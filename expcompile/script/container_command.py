"""A command with its container's runtime before it, for a person to paste on this machine."""

from __future__ import annotations

import os
import re

from expcompile.plan.launch.containers import Container, below
from expcompile.plan.launch.environment import Environment, inlined
from expcompile.plan.launch.late_variables import deferred
from expcompile.yaml.words import Var, Word, expanded, shown, word, words

_THE_IMAGE_S = r"/((usr|opt|var|usr/local)/)?$|/(usr/(local/)?)?(s?bin|lib[^/]*)/|/(etc|dev|proc|sys)/"


def in_container(container: Container, environment: Environment, command: list[Word]) -> list[Word]:
    """A script has no use for this, since it finds its mounts itself, on each node."""
    command = _with_inner_environment(environment, command)
    listed = [mount.spelled for mount in container.mounts]
    if container.family == "pyxis":
        return command  # srun, which is no part of a task's command, enters the container
    if container.family == "shifter":
        volumes = [word("--volume=", *mount) for mount in listed]
        return [word("shifter"), word("--image=", *container.image), *volumes, *container.options, *command]
    binds = [item for path in (*_folders_here(container, command), *listed) for item in (word("--bind"), path)]
    head = [*words(container.runtime, "exec"), *container.options, *binds]
    return [*head, word("--pwd"), container.workdir, container.image, *command]


def _folders_here(container: Container, command: list[Word]) -> list[Word]:
    """As `mount_paths` in lib/container.sh would choose on this machine."""
    paths = [text for text in map(expanded, container.automatic()) if os.path.exists(text)]
    if any(below(item, container.output_dir) is not None for item in command):
        paths.append(expanded(container.output_dir))  # the config is about to be written there
    folders: list[Word] = []
    for path in (each for given in paths for each in (given, os.path.realpath(given))):
        folder = os.path.dirname(path) if os.path.isfile(path) and path.count("/") > 2 else path
        if not re.match(_THE_IMAGE_S, f"{folder.rstrip('/')}/") and all(
            below(word(folder), f) is None for f in folders
        ):
            folders.append(word(folder))
    return folders


def _with_inner_environment(environment: Environment, command: list[Word]) -> list[Word]:
    values: dict[str, Word] = {}
    for item in environment.inner_set_up:
        if item.kind == "venv":
            values["PATH"] = word(*item.value, "/bin:", Var("PATH"))
        else:
            by = "--prefix" if "/" in shown(item.value) else "--name"
            command = [*words("conda", "run", "--no-capture-output", by), item.value, *command]
    for name, value in environment.inner_exports:
        values[name] = inlined(value, values)
    assignments = [word(name, "=", *value) for name, value in values.items()]
    return deferred([word("env"), *assignments, *command], values) if values else command
