"""`launch.compose`: Hydra composes the file's `defaults` list, for a program that knows nothing of Hydra."""

import os
from pathlib import Path

from expcompile.errors import bad_input
from expcompile.hydra_app.composition import CannotCompose, compose, is_choice
from expcompile.hydra_app.detection import HydraApp
from expcompile.hydra_app.overrides import read_change
from expcompile.resolve.layers import Layers
from expcompile.settings.experiment_file import Document
from expcompile.settings.field_types import Text
from expcompile.yaml.nodes import Scalar


def groups_folder(document: Document, name: str) -> Path:
    at = document.meta.section("launch").entries["compose"].at
    return document.as_run(Path(os.path.normpath(document.folder_of(at) / os.path.expanduser(name))))


def composed(layers: Layers) -> Document:
    """With the composed content, and without the overrides that chose its options."""
    document, defaults = layers.document, layers.document.content.entries["defaults"]
    folder = groups_folder(document, layers.peek(Text(), "launch", "compose"))
    if not folder.is_dir():
        at = layers.meta.section("launch").entries["compose"].at
        raise bad_input("bad-value", f"`launch.compose` is not a folder: {folder}", at, "Name the groups' parent.")
    app, choices, others = HydraApp(config_dir=folder, inspectable=True), [], []
    for override, change in zip(document.content_overrides, layers.changes, strict=True):
        if not is_choice(app, change):
            others.append(override)
        elif isinstance(change.value, Scalar) and "${" in change.value.text:  # a swept option must be known now
            option = layers.peek(Text(), change.key, node=change.value)
            choices.append(read_change(f"{change.prefix}{change.key}={option}")._replace(at=change.at))
        else:
            choices.append(change)
    try:
        content = compose(app, document.content, True, choices).tree
    except CannotCompose as why:
        message = f"Hydra cannot compose the config: {why}"
        raise bad_input("compose-failed", message, defaults.at, f"The groups are read from {folder}.") from None
    return document._replace(content=content, content_overrides=tuple(others))
