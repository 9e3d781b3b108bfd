"""An experiment's layers, lowest first: the built-in defaults, the site, the file, and its overrides."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from expcompile.errors import ConfigError, Location, Problem
from expcompile.resolve.site_defaults import site_defaults
from expcompile.settings.experiment_file import Document
from expcompile.settings.field_types import Kind, Reader, Text
from expcompile.settings.interpolation import Interpolator, NeedsValue, is_template
from expcompile.settings.meta_keys import ALTERNATIVES, WRAPPER, Launch
from expcompile.sites.profiles import SiteProfile, choose_profile
from expcompile.yaml.nodes import Map, Node, find, from_python, is_null, map_of, merged, with_value
from expcompile.yaml.references import escape
from expcompile.yaml.words import Word

if TYPE_CHECKING:
    from expcompile.hydra_app.overrides import Change

DEFAULT = Location("the defaults", origin="default")
_LAUNCH = {key: field.default for key, field in Launch.fields.items() if isinstance(field.default, str | int)}
_BUILT_IN = map_of({"description": "", "launch": {**_LAUNCH, "procs_per_node": "${.num_gpus}"}}, DEFAULT)


def merge_layers(
    layers: Sequence[Map], alternatives: Collection[tuple[str, Sequence[str]]] = ALTERNATIVES, null_counts: bool = False
) -> Map:
    """The meta keys that `layers` come to, lowest first. A layer that sets one alternative drops the others."""
    meta = layers[0]
    for layer in layers[1:]:
        for section, keys in alternatives:
            given = layer.section(section).only(*keys).entries.values()
            if any(null_counts or not is_null(node) for node in given) and section in meta.entries:
                meta = with_value(meta, [section], meta.section(section).without(*keys))
        meta = merged(meta, layer)
    return meta


class Content(NamedTuple):
    """The file's content, after its overrides."""

    tree: Map
    changes: "tuple[Change, ...]"
    problems: list[Problem]  # of the overrides that did not apply; a Hydra app's own config may still take them


def overridden_content(document: Document) -> Content:
    if not document.content_overrides:
        return Content(document.content, (), [])
    from expcompile.hydra_app.overrides import apply_change, read_change

    tree, changes = document.content, []
    unreadable: list[Problem] = []
    problems: list[Problem] = []
    for override in document.content_overrides:
        try:
            changes.append(read_change(override))
        except ConfigError as error:
            unreadable += error.problems
            continue
        try:
            tree = apply_change(tree, changes[-1])
        except ConfigError as error:
            problems += error.problems
    if unreadable:
        raise ConfigError(*unreadable)
    return Content(tree, tuple(changes), problems)


class Layers:
    """`under` holds the layers beneath the file, and `provided` the values that the script fills in."""

    def __init__(self, document: Document, content: Content, provided: Mapping[str, Word], *under: Map) -> None:
        self.document, self.content, self.provided = document, content, provided
        own = document.meta
        if "name" not in own.entries:
            stem = "experiment" if document.file.startswith(("<", "/dev/")) else Path(document.file).stem
            own = with_value(own, ["name"], from_python(escape(stem), DEFAULT))
        self.meta = merge_layers([*under, own])

    def root(self, content: Map) -> Map:
        """Everything that an interpolation can name."""
        meta, launch = merged(_BUILT_IN, self.meta), (*self.document.meta_path, "launch")
        root = merged(Map({WRAPPER: meta}, meta.at, {}) if self.document.wrapped else meta, content)
        if is_null(find(self.meta, ("launch", "procs_per_node"))) and self._is_zero(root, (*launch, "num_gpus")):
            return with_value(root, (*launch, "procs_per_node"), from_python(1, DEFAULT))
        return root

    def _is_zero(self, root: Map, path: tuple[str, ...]) -> bool:
        node = find(root, path)
        if node and is_template(node):
            with contextlib.suppress(ConfigError, NeedsValue):  # reported when the settings are read in full
                return Interpolator(root, self.provided).text(node, path) == "0"
        return node is not None and node.text == "0"

    @cached_property
    def _own_root(self) -> Map:
        return self.root(self.content.tree)

    def early_reader(self) -> Reader:
        """For the few keys that decide how the content is read. It does not see a Hydra app's own config."""
        return Reader(Interpolator(self._own_root, self.provided))

    def peek(self, kind: Kind, *path: str, node: Node | None = None) -> Any:
        node = node or find(self.meta, path)
        return node and self.early_reader().checked(kind, node, ".".join(path), (*self.document.meta_path, *path))


def stack(document: Document, provided: Mapping[str, Word] | None = None) -> tuple[Layers, SiteProfile]:
    """Each layer is chosen by those that are already there: the file picks the site, and both pick the site's rules."""
    content = overridden_content(document)

    def over(*under: Map) -> Layers:
        return Layers(document, content, provided or {}, *under)

    own = over()
    site, partition = own.peek(Text(), "launch", "site"), own.peek(Text(), "slurm", "partition")
    named = (site, own.meta.section("launch").entries["site"].at) if site else None
    profile = choose_profile(document.site, named, partition or "", document.folder)
    defaults, profile = site_defaults(profile, own.meta, lambda under, path: over(under).peek(Text(), *path))
    layers = over(defaults)
    on_cpu = (layers.peek(Text(), "launch", "device") or "").lower() == "cpu"
    if on_cpu and is_null(find(own.meta, ("launch", "num_gpus"))):
        without_gpus = document.with_meta(("launch", "num_gpus"), from_python(0, DEFAULT))
        layers = Layers(without_gpus, content, provided or {}, defaults)
    return layers, profile
