"""Stacking the meta keys: built-in defaults, the site, then the file with its overrides."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from expcompile.errors import ConfigError, Location, Problem
from expcompile.hydra_app.overrides import Change, apply_change, apply_where_present, read_change
from expcompile.resolve.site_defaults import site_defaults
from expcompile.settings.experiment_file import Document
from expcompile.settings.field_types import Kind, Reader, Text
from expcompile.settings.interpolation import Interpolator, NeedsValue
from expcompile.settings.meta_keys import ALTERNATIVES, WRAPPER, Launch
from expcompile.sites.profiles import Profile, choose_profile
from expcompile.yaml.nodes import Map, Node, Scalar, find, from_python, is_null, map_of, merged, with_value
from expcompile.yaml.words import Word

DEFAULT = Location("the defaults", origin="default")


class Layers(NamedTuple):
    document: Document
    meta: Map
    changes: tuple[Change, ...]
    provided: Mapping[str, Word]

    def root(self, content: Map) -> Map:
        """Everything that an interpolation can name."""
        launch = {key: f.default for key, f in Launch.fields.items() if isinstance(f.default, str | int)}
        launch["procs_per_node"] = "${.num_gpus}"
        defaults = map_of({"description": "", "launch": launch}, DEFAULT)
        meta = merged(defaults, self.meta)
        root = merged(Map({WRAPPER: meta}, meta.at, {}) if self.document.wrapped else meta, content)
        if is_null(find(self.meta, ("launch", "procs_per_node"))) and self._has_no_gpus(root):
            return with_value(root, (*self.document.meta_path, "launch", "procs_per_node"), from_python(1, DEFAULT))
        return root

    def _has_no_gpus(self, root: Map) -> bool:
        path = (*self.document.meta_path, "launch", "num_gpus")
        node = find(root, path)
        if isinstance(node, Scalar) and "${" in node.text:
            with contextlib.suppress(ConfigError, NeedsValue):  # reported when the settings are read in full
                return Interpolator(root, self.provided).text(node, path) == "0"
        return node is not None and node.text == "0"

    def reader(self, content: Map) -> Reader:
        return Reader(Interpolator(self.root(content), self.provided))

    def early_reader(self) -> Reader:
        """For the few keys that decide how the content is read. It sees the file's own content only."""
        content = self.document.content
        for change in self.changes:
            try:
                content = apply_change(content, change) if change.prefix else apply_where_present(content, [change])
            except ConfigError:
                continue  # reported when the content is read in full
        return self.reader(content)

    def peek(self, kind: Kind, *path: str, node: Node | None = None) -> Any:
        node = node or find(self.meta, path)
        if node is None:
            return None
        reader = self.early_reader()
        value = reader.read(kind, node, ".".join(path), (*self.document.meta_path, *path))
        reader.raise_problems()
        return value


def unstacked(document: Document, provided: Mapping[str, Word] | None = None) -> Layers:
    """The file and its overrides alone."""
    changes: list[Change] = []
    problems: list[Problem] = []
    for override in document.content_overrides:
        try:
            changes.append(read_change(override))
        except ConfigError as error:
            problems += error.problems
    if problems:
        raise ConfigError(*problems)
    meta = document.meta
    if "name" not in meta.entries:
        stem = "experiment" if document.file.startswith(("<", "/dev/")) else Path(document.file).stem
        meta = with_value(meta, ["name"], from_python(stem.replace("${", "\\${"), DEFAULT))
    return Layers(document, meta, tuple(changes), provided or {})


def stack(document: Document, provided: Mapping[str, Word] | None = None) -> tuple[Layers, Profile]:
    own = unstacked(document, provided)
    site, partition = own.peek(Text(), "launch", "site"), own.peek(Text(), "slurm", "partition")
    named = (site, own.meta.section("launch").entries["site"].at) if site else None
    profile = choose_profile(document.site, named, partition or "", document.folder)

    under, profile = site_defaults(profile, own.meta, lambda meta, path: own._replace(meta=meta).peek(Text(), *path))
    for section, keys in ALTERNATIVES:
        if any(not is_null(find(own.meta, (section, key))) for key in keys):
            under = with_value(under, [section], under.section(section).without(*keys))
    layers = own._replace(meta=merged(under, own.meta))
    on_cpu = (layers.peek(Text(), "launch", "device") or "").lower() == "cpu"
    if on_cpu and is_null(find(own.meta, ("launch", "num_gpus"))):
        layers = layers._replace(meta=with_value(layers.meta, ("launch", "num_gpus"), from_python(0, DEFAULT)))
    return layers, profile
