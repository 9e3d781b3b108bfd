"""An experiment file, split into its meta keys and its content."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from expcompile.errors import ConfigError, Location, Problem, bad_input, did_you_mean
from expcompile.settings.check_names import adding_skipped
from expcompile.settings.meta_keys import ALTERNATIVES, META_KEYS, WRAPPER
from expcompile.settings.sections import unknown_key
from expcompile.yaml.files import STDIN, decode, read_bytes
from expcompile.yaml.nodes import KeyPath, Map, Node, Scalar, Seq, child, find, is_null, map_of, merged, with_value
from expcompile.yaml.reader import parse, parse_mapping, plain_value

Alternatives = Collection[tuple[str, Sequence[str]]]


class Assignment(NamedTuple):
    """An override of the content that needs no parsing: a sweep's value."""

    key: str  # with its `+` or `++`
    value: Node


class Document(NamedTuple):
    file: str  # as the user named it
    data: bytes | None  # as it was saved, or merged with its bases; None for a mapping
    folder: Path
    cwd: Path
    meta: Map  # with the meta overrides applied
    content: Map
    wrapped: bool
    overrides: tuple[str, ...] = ()
    content_overrides: tuple[str | Assignment, ...] = ()
    site: str | None = None
    warnings: tuple[Problem, ...] = ()
    is_stage: bool = False  # one stage of a pipeline, whose `launch.stages` is there only to be referred to
    bases: tuple[str, ...] = ()  # the files that it extends, lowest first
    over_a_sweep: dict[str, Location] = {}  # noqa: RUF012  # the keys that a file changes, above a base with a sweep
    code: str = ""  # for a rerun, the snapshot whose files are read in place of the project's
    answers: dict[str, dict[str, Any]] = {}  # noqa: RUF012  # from a dry start, by `FoundProgram.key`
    saved: int = 0  # if its text came from a file: when that was last changed, in nanoseconds

    @property
    def path(self) -> str:
        """`file`, wherever this process has gone since it was read."""
        return self.file if self.file.startswith(("<", "/dev/")) else str(self.folder / os.path.basename(self.file))

    @property
    def meta_path(self) -> KeyPath:
        """Where the meta keys stand, as interpolations and overrides name them."""
        return (WRAPPER,) if self.wrapped else ()

    @property
    def has_train_args_form(self) -> bool:
        """Then its content stands for meta keys, and train_args.py translates it."""
        keys = self.content.entries.keys()
        is_only = bool(keys) and keys <= {"train_args", "entrypoint", "extra_env", "preflight_files"}
        return is_only and "config_style" not in self.meta.section("launch").entries

    def folder_of(self, at: Location) -> Path:
        """Where a relative path written at `at` starts. A site's default or an override speaks for this file."""
        is_other_file = at.origin == "file" and at.line and at.file != self.file
        return Path(os.path.abspath(at.file)).parent if is_other_file else self.folder

    def as_run(self, path: Path) -> Path:
        """Where to read this file or folder of the project."""
        copy = self.code and self.code + os.path.realpath(path)
        return Path(copy) if copy and os.path.exists(copy) else path

    def meta_key(self, key: str) -> list[str] | None:
        """The path within the meta keys that an override's key names, or None if it names content."""
        path = key.lstrip("+~").split(".")
        if self.wrapped:
            return path[1:] if path[0] == WRAPPER and path[1:] else None
        return path if path[0] in META_KEYS else None

    def with_meta(self, path: Sequence[str], value: Node | None) -> "Document":
        if value and tuple(path[:2]) == ("launch", "extends"):
            message = "`launch.extends` is read before overrides and swept values"
            raise bad_input("bad-override", message, value.at, "Write it in a file.")
        if len(path) == 2 and path[0] == "slurm":
            path = ["slurm", _option_key(path[1])]
        stages = find(self.meta, ("launch", "stages"))
        if list(path[:2]) == ["launch", "stages"] and path[2:] and isinstance(stages, Seq):
            path = [*path[:2], _stage_index(stages, path[2], value.at if value else stages.at), *path[3:]]
        return self._replace(meta=with_value(self.meta, path, value))

    def skipping(self, names: Sequence[str]) -> list[str]:
        """The override that turns these checks off. As an override, it stays with the run when that is resumed."""
        listed = names if isinstance(names, str) else ",".join(names)
        return [f"{'.'.join((*self.meta_path, 'launch', 'skip_checks'))}=[{listed}]"] if listed else []

    def with_overrides(self, overrides: Sequence[str]) -> "Document":
        document = self._replace(overrides=(*self.overrides, *overrides))
        for override in overrides:
            key, equals, text = override.partition("=")
            path, at = self.meta_key(key), override_location(override)
            if path is None:
                document = document._replace(content_overrides=(*document.content_overrides, override))
            elif key.startswith("~"):
                document = document.with_meta(path, Scalar(None, "null", at))
            elif equals:
                before, document = document.meta, document.with_meta(path, override_value(text, at))
                if path == ["launch", "skip_checks"]:
                    document = document._replace(meta=adding_skipped(before, document.meta))
            else:
                raise bad_input("bad-override", "an override needs a value", at, f"Write `{key}=VALUE`.")
        return document


def override_location(override: str) -> Location:
    return Location(f"override {override!r}", origin="override")


def override_value(text: str, at: Location) -> Node:
    """A list or mapping keeps its text too, since only the key's type says which is meant."""
    if text[:1] in ("[", "{"):
        try:
            # Unquoted interpolations are natural on a command line, but end a YAML flow value.
            node = parse(re.sub(r"(?<=[\[, ])(\$\{[^{}]*\}[^\],{}\"']*)(?=[\],}])", r"'\1'", text), at, [])
        except ConfigError:
            node = None
        if isinstance(node, Seq | Map):
            return node._replace(text=text)
    return Scalar(plain_value(text) if text not in ("", "~") else text, text, at)


def _stage_index(stages: Seq, key: str, at: Location) -> str:
    """An override names a stage by its name or its position."""
    names = [getattr(child(stage, "name"), "text", None) or "" for stage in stages.items]
    if key in names:
        return str(names.index(key))
    if child(stages, key) is None:
        fix = did_you_mean(key, names, f"The stages are {', '.join(names)}.")
        raise bad_input("bad-override", f"there is no stage `{key}`", at, fix)
    return key


def _option_key(key: Any) -> str:
    return str(key).removeprefix("--").replace("-", "_")


def tidy_meta(meta: Map) -> Map:
    """Drops null sections and gives each sbatch option one spelling, so that layers merge rightly."""
    meta = meta.without(*(key for key, node in meta.entries.items() if is_null(node)))
    slurm = meta.entries.get("slurm")
    if not isinstance(slurm, Map):
        return meta
    entries = {_option_key(key): node for key, node in slurm.entries.items()}
    return with_value(meta, ["slurm"], Map(entries, slurm.at, {_option_key(k): at for k, at in slurm.key_at.items()}))


def merge_layers(layers: Sequence[Map], alternatives: Alternatives = ALTERNATIVES, null_counts: bool = False) -> Map:
    """The meta keys that `layers` come to, lowest first. A layer that sets one alternative drops the others."""
    meta = layers[0]
    for layer in layers[1:]:
        for section, keys in alternatives:
            given = layer.section(section).only(*keys).entries.values()
            if any(null_counts or not is_null(node) for node in given) and section in meta.entries:
                meta = with_value(meta, [section], meta.section(section).without(*keys))
        meta = merged(meta, adding_skipped(meta, layer))
    return meta


def from_tree(root: Map, file: str, data: bytes | None, warnings: list[Problem]) -> Document:
    document = split(root, file, data, warnings)
    if "extends" not in document.meta.section("launch").entries:
        return document
    from expcompile.settings.extends import extended

    return extended(document, root)


def split(root: Map, file: str, data: bytes | None, warnings: list[Problem]) -> Document:
    """One file, without those that it extends."""
    wrapped = WRAPPER in root.entries
    meta, content = root.only(*META_KEYS), root.without(*META_KEYS)
    if wrapped:
        node = root.entries[WRAPPER]
        if not isinstance(node, Map) and not is_null(node):
            raise bad_input("wrong-type", f"`{WRAPPER}` must be a mapping", node.at, "Put the meta keys under it.")
        meta, content = root.section(WRAPPER), root.without(WRAPPER)
        if unknown := meta.without(*META_KEYS).entries:
            raise ConfigError(*(unknown_key(meta, key, WRAPPER, META_KEYS) for key in unknown))
    cwd = Path.cwd()
    folder = Path(os.path.abspath(file)).parent if os.path.isfile(file) or not file.startswith("/dev/") else cwd
    return Document(file, data, folder, cwd, tidy_meta(meta), content, wrapped, warnings=tuple(warnings))


def from_bytes(data: bytes, file: str) -> Document:
    """`file` need not exist: it gives the name, the folder, and the place in messages."""
    warnings: list[Problem] = []
    return from_tree(parse_mapping(decode(data, file), Location(file), warnings), file, data, warnings)


def from_file(path: str) -> Document:
    saved = os.stat(path).st_ctime_ns if os.path.isfile(path) else 0
    return from_bytes(read_bytes(path), STDIN if path == "-" else path)._replace(saved=saved)


def from_mapping(mapping: Mapping[str, Any]) -> Document:
    if type(mapping).__module__.startswith("omegaconf"):
        from omegaconf import OmegaConf

        mapping = OmegaConf.to_container(mapping)  # type: ignore[assignment]
    return from_tree(map_of(mapping, Location("<mapping>")), "<mapping>", None, [])
