"""An experiment's layers, lowest first: the built-in defaults, the site, the file, and its overrides."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from expcompile.errors import ConfigError, Location, Problem
from expcompile.settings.experiment_file import Alternatives, Document, tidy_meta
from expcompile.settings.experiment_file import merge_layers as merge_layers
from expcompile.settings.field_types import Kind, Reader, Text
from expcompile.settings.interpolation import Interpolator, NeedsValue, is_template
from expcompile.settings.meta_keys import ALTERNATIVES, WRAPPER, Launch
from expcompile.settings.sbatch_options import Time, seconds
from expcompile.sites.profiles import SiteProfile, choose_profile
from expcompile.yaml.nodes import Map, Node, Scalar, Seq, find, from_python, is_null, map_of, merged, with_value
from expcompile.yaml.references import escape
from expcompile.yaml.words import Word

if TYPE_CHECKING:
    from expcompile.hydra_app.overrides import Change

DEFAULT = Location("the defaults", origin="default")
_LAUNCH = {key: field.default for key, field in Launch.fields.items() if isinstance(field.default, str | int)}
_BUILT_IN = map_of({"description": "", "launch": {**_LAUNCH, "procs_per_node": "${.num_gpus}"}}, DEFAULT)


class Layers(NamedTuple):
    document: Document
    meta: Map  # every layer but the built-in defaults
    content: Map  # after the overrides
    changes: "tuple[Change, ...]"
    problems: list[Problem]  # of the overrides that did not apply; a Hydra app's own config may still take them
    provided: Mapping[str, Word]  # the values that the script fills in

    def over(self, *under: Map, alternatives: Alternatives = ALTERNATIVES) -> "Layers":
        """With these layers beneath the file. `device: cpu` in any of them asks for no GPUs, unless the file does."""
        gpus = ("launch", "num_gpus")
        layers = self._replace(meta=merge_layers([*under, self.meta], alternatives))
        if is_null(find(self.meta, gpus)) and _setting_text(layers, "launch.device") == "cpu":
            return layers._replace(meta=with_value(layers.meta, gpus, from_python(0, DEFAULT)))
        return layers

    def root(self, content: Map) -> Map:
        """Everything that an interpolation can name."""
        meta, launch = merged(_BUILT_IN, self.meta), (*self.document.meta_path, "launch")
        root = merged(Map({WRAPPER: meta}, meta.at, {}) if self.document.wrapped else meta, content)
        gpus = find(root, path := (*launch, "num_gpus"))
        if gpus and is_null(find(self.meta, ("launch", "procs_per_node"))):
            with contextlib.suppress(ConfigError, NeedsValue):  # reported when the settings are read in full
                if (Interpolator(root, self.provided).text(gpus, path) if is_template(gpus) else gpus.text) == "0":
                    return with_value(root, (*launch, "procs_per_node"), from_python(1, DEFAULT))
        return root

    def early_reader(self) -> Reader:
        """For the few keys that decide how the content is read. It does not see a Hydra app's own config."""
        return Reader(Interpolator(self.root(self.content), self.provided))

    def peek(self, kind: Kind, *path: str, node: Node | None = None) -> Any:
        node = node or find(self.meta, path)
        return node and self.early_reader().checked(kind, node, ".".join(path), (*self.document.meta_path, *path))


def file_layers(document: Document, provided: Mapping[str, Word]) -> Layers:
    """The file and its overrides alone. This is the one place where a plain program's overrides are applied."""
    meta, content, changes = document.meta, document.content, []
    unreadable: list[Problem] = []
    problems: list[Problem] = []
    for override in document.content_overrides:
        from expcompile.hydra_app.overrides import apply_change, read_change

        change = None
        try:
            changes.append(change := read_change(override))
            content = apply_change(content, change)
        except ConfigError as error:
            (problems if change else unreadable).extend(error.problems)
    if unreadable:
        raise ConfigError(*unreadable)
    if "name" not in meta.entries:
        stem = "experiment" if document.file.startswith(("<", "/dev/")) else Path(document.file).stem
        meta = with_value(meta, ["name"], from_python(escape(stem), DEFAULT))
    layers = Layers(document, meta, content, tuple(changes), problems, provided)
    if "defaults" in document.content.entries and not is_null(find(meta, ("launch", "compose"))):
        from expcompile.resolve.config_groups import composed

        return file_layers(composed(layers), provided)
    return layers


def stack(document: Document, provided: Mapping[str, Word] | None = None) -> tuple[Layers, SiteProfile]:
    """Each layer is chosen by those that are already there: the file picks the site, and both pick the site's rules."""
    own = file_layers(document, provided or {})
    site, partition = own.peek(Text(), "launch", "site"), own.peek(Text(), "slurm", "partition")
    named = (site, own.meta.section("launch").entries["site"].at) if site else None
    profile = choose_profile(document.site, named, partition or "", document.folder)
    defaults, applied = tidy_meta(profile.site.defaults or own.meta.only()), []
    for name, rule in profile.site.rules.items():
        if rule and all(_holds(own.over(defaults, alternatives=()), *condition) for condition in rule.when.items()):
            applied.append(("rules", name))
            defaults = merge_layers([defaults, tidy_meta(rule.defaults or defaults.only())], ())
    if terms := profile.site.partitions.get(name := _setting_text(own.over(defaults), "slurm.partition") or ""):
        applied.append(("partitions", name))
        defaults = merge_layers([defaults, tidy_meta(terms.defaults or defaults.only())], ())
    profile = profile._replace(applied=tuple(applied))
    for given in filter(None, (terms.content for terms in profile.layers().values())):
        own = file_layers(own.document._replace(content=_with_values_of(own.document.content, given)), own.provided)
    return own.over(_within_time_limit(defaults, profile)), profile


def _with_values_of(content: Map, site: Map) -> Map:
    """A site speaks only for keys that the experiment has, since it serves many programs."""
    for key, node in site.only(*content.entries).entries.items():
        if isinstance(own := content.entries[key], Map) and isinstance(node, Map):
            content = with_value(content, [key], _with_values_of(own, node))
        elif not isinstance(own, Map) and not isinstance(node, Map) and not is_null(node):
            content = with_value(content, [key], node)
    return content


def _holds(layers: Layers, key: str, patterns: Sequence[str]) -> bool:
    text = _setting_text(layers, key)
    return text is not None and any(fnmatchcase(text, pattern) for pattern in patterns)


def _setting_text(layers: Layers, key: str) -> str | None:
    """Empty if it is unset, and None if it is no text or cannot be known yet."""
    path = key.split(".")
    node = find(layers.meta, path)
    if is_null(node):
        return "1" if key in ("launch.num_gpus", "launch.num_nodes") else ""
    if isinstance(node, Seq) and path[0] == "slurm" and all(isinstance(item, Scalar) for item in node.items):
        return ",".join(item.text or "" for item in node.items)
    try:
        text = node.text if isinstance(node, Scalar) and "${" not in node.text else layers.peek(Text(), *path) or ""
    except ConfigError:
        return None  # reported when the settings are read in full
    return text.strip().lower() if key in ("launch.device", "launch.launcher") else text


def _within_time_limit(under: Map, profile: SiteProfile) -> Map:
    """Nobody should be refused for a time that they did not choose."""
    for path, terms in profile.layers().items():
        default = find(under, ("slurm", "time"))
        if terms.max_time and isinstance(default, Scalar) and not is_null(default) and "${" not in default.text:
            time = seconds(Time().convert(default.text, default, "slurm.time")) or math.inf
            if time > (seconds(terms.max_time) or math.inf):
                under = with_value(under, ("slurm", "time"), find(profile.tree, (*path, "max_time")))
    return under
