"""Handing the content to a Hydra app: as its primary config, or laid over the one that it has."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from expcompile.errors import ConfigError, Location, bad_input
from expcompile.hydra_app.arguments import HydraArguments, as_override, key_of, sort_arguments
from expcompile.hydra_app.composition import CannotCompose, Composed, compose, is_choice
from expcompile.hydra_app.config_store import Store
from expcompile.hydra_app.defaults_list import as_overlay, entries, group_of, with_primary
from expcompile.hydra_app.detection import SWEEPER_PARAMS, HydraApp, primary_config
from expcompile.hydra_app.overrides import Change, apply_change, first_missing, hydra_value, parse_override, read_change
from expcompile.resolve.hydra_request import names_request, referenced, refuse_disagreements
from expcompile.resolve.layers import Layers
from expcompile.resolve.program import FoundProgram
from expcompile.resolve.required_paths import PLACEHOLDERS
from expcompile.resolve.standalone_content import Filler
from expcompile.settings.experiment_file import Document
from expcompile.yaml.nodes import Map, Node, Scalar, Seq, find, is_null, merged, strings, with_value
from expcompile.yaml.words import Word, literal, word
from expcompile.yaml.writer import to_yaml

_SHARED_KEYS = ("name", "description")
_SUBSTANTIAL = 5  # entries of the primary that a file must repeat to be taken for a copy of one


class HydraContent(NamedTuple):
    app: HydraApp
    whole: bool
    reason: str
    content: Map
    changes: tuple[Change, ...]  # from the command line or a sweep, and passed on in the same way
    arguments: HydraArguments
    at: Location  # where `launch.args` is written, or else `launch`
    composed: Map | None = None
    not_composed: str = ""
    choices: dict[str, str | None] = {}  # noqa: RUF012
    settings: dict[str, Any] = {}  # noqa: RUF012  # Hydra's own, as far as they can be told
    answer: dict[str, Any] = {}  # noqa: RUF012  # what the app told a dry start
    unsure: tuple[str, ...] = ()  # what it has yet to tell

    @property
    def groups(self) -> list[str]:
        """Those that the composed config draws on."""
        return [group for group, option in self.choices.items() if option]

    @property
    def config_paths(self) -> list[str]:
        """The primary config's file and the groups' folders."""
        folder, name = self.app.config_dir, self.app.config_name
        groups = (group.partition("@")[0] for group in self.groups)
        names = [*([f"{name}.yaml"] if name and not self.whole else []), *groups]
        return [str(folder / name) for name in names if os.path.exists(folder / name)] if folder else []

    @property
    def overrides(self) -> list[Change]:
        """All that the app gets, in their order."""
        return [*self._read(self.arguments.before), *self.changes, *self._read(self.arguments.after)]

    def _read(self, arguments: Sequence[Word]) -> Iterator[Change]:
        for text in map(as_override, arguments):
            try:
                if not ("--multirun" in self.arguments.flags and parse_override(text).is_sweep_override()):
                    yield read_change(text)._replace(at=self.at)
            except ConfigError as error:
                if "${" not in text:  # otherwise the job's values decide how it reads
                    raise ConfigError(*(problem._replace(at=self.at) for problem in error.problems)) from None

    @property
    def is_multirun(self) -> bool:
        return "--multirun" in self.arguments.flags or self.settings.get("mode") == "MULTIRUN"

    @property
    def sweeper(self) -> str:
        return self.choices.get("hydra/sweeper") or "basic"

    @property
    def params(self) -> list[str]:
        """`hydra.sweeper.params`, as overrides."""
        params = (self.settings.get("sweeper") or {}).get("params")
        return [f"{key}={value}" for key, value in params.items()] if isinstance(params, dict) else []

    @property
    def asks_for_sweep(self) -> bool:
        """The app's config makes it one, as if -m had been given."""
        return self.settings.get("mode") == "MULTIRUN" and self.sweeper == "basic" and bool(self.params)

    @property
    def unfilled(self) -> Map:
        """The placeholders that the file itself leaves. An app need not read those of its own config."""
        left = Map({}, self.content.at, {})
        for path, node in strings(self.content):
            if node.value not in PLACEHOLDERS:
                continue
            is_given = any(
                path[: len(change.path)] == change.path and change.value != node for change in self.overrides
            )
            if not is_given if self.composed is None else getattr(find(self.composed, path), "text", "") == node.text:
                left = with_value(left, path, node)
        return left


def hand_over(layers: Layers, program: FoundProgram, partly: bool = False) -> HydraContent:
    """Composes with what is known before the settings are read, since they may refer to the result."""
    document, launch = layers.document, layers.meta.section("launch")
    at = launch.where("args") if "args" in launch.entries else launch.at
    arguments = _sorted(layers, [word(text) for text in _written_arguments(layers)])
    arguments = arguments._replace(
        flags={flag: value for flag, value in arguments.flags.items() if "${" not in as_override(value)},
        before=[argument for argument in arguments.before if "${" not in as_override(argument)],
        after=[argument for argument in arguments.after if "${" not in as_override(argument)],
    )
    app, mode = _with_flags(program.app, arguments), program.config_mode
    whole, reason = (mode == "whole", "`launch.config_mode` says so") if mode else _is_whole(document, app)
    content = document.content
    for change in (c for c in layers.changes if c.prefix in ("", "++") and _shows_in(document.content, app, c)):
        content = content if first_missing(content, change) else apply_change(content, change)
    hydra = HydraContent(app, whole, reason, content, layers.changes, arguments, at)
    hydra = hydra._replace(answer=document.answers.get(program.key, {}))
    if not whole and isinstance(defaults := content.entries.get("defaults"), Seq):
        content = with_value(content, ["defaults"], as_overlay(defaults, app, group_choices(hydra)))
    has_defaults = "defaults" in content.entries
    content = with_primary(content, app, whole, group_choices(hydra))
    if partly:
        outline = _outline(hydra._replace(content=content))
        return hydra._replace(choices=outline.choices, settings=outline.hydra)
    shared = document.meta.only(*(() if document.wrapped else _SHARED_KEYS))
    shared = shared._replace(entries={k: _as_text(node) for k, node in shared.entries.items() if not is_null(node)})
    if has_defaults and (whole or not app.store):
        content = merged(content.only("defaults"), merged(shared, content))
    hydra, seen = _composed(hydra._replace(content=content))
    refuse_disagreements(seen, layers.root(seen.only()), document.wrapped)

    keys = set(seen.entries)
    if hydra.composed is None:
        keys |= {*primary_config(app).entries, *((app.store and app.store.keys) or ())}
    is_unknown = hydra.composed is None and not _shows_its_keys(app)
    typed = () if document.wrapped else tuple(_shared_overrides(document, keys, is_unknown))
    given = {*keys, *(change.key for change in (*hydra.overrides, *typed))}
    unsure = [key for key in shared.entries if is_unknown and key not in given]
    if is_unknown or (hydra.composed is None and app.store and _may_set_more_than_content(app.store)):
        unsure.append(SWEEPER_PARAMS)
    keys |= {key for key in unsure if key in hydra.answer.get("keys", ())}
    hydra = hydra._replace(unsure=() if "keys" in hydra.answer else tuple(unsure))
    return _recomposed(hydra, content=merged(content, shared.only(*keys)), changes=(*hydra.changes, *typed))


def _may_set_more_than_content(store: Store) -> bool:
    """Hydra's own settings, or the job's request. Only the app can tell their values."""
    keys = [*(store.keys or ()), *(path.partition("/")[0] for path in store.paths)]
    return names_request(keys) or any("hydra" in code for code in store.source)


def _shows_its_keys(app: HydraApp) -> bool:
    """An installed package may store the primary config, or a schema that its defaults list names."""
    if not app.store or app.store.keys is None:
        return False
    listed = getattr(primary_config(app).entries.get("defaults"), "items", ())
    names = {*filter(None, (app.config_name, *(item.text for item in listed)))} - {"_self_", *app.store.paths}
    return all(
        app.config_dir and os.path.isfile(app.config_dir / f"{name.removesuffix('.yaml')}.yaml") for name in names
    )


def completed(hydra: HydraContent, layers: Layers, args: Sequence[Word], filler: Filler) -> HydraContent:
    """Composes what the app will get, once the meta values are filled in and `launch.args` is read."""
    arguments = _sorted(layers, args)
    if "--config-dir" in arguments.flags or (hydra.whole and "--config-name" in arguments.flags):
        flag = "--config-dir" if "--config-dir" in arguments.flags else "--config-name"
        fix = "Use `launch.config_dir`, `launch.config_name` or `hydra.searchpath`; or set `config_style: none`."
        raise bad_input("conflict", f"`{flag}` in `launch.args` would replace the file's content", hydra.at, fix)
    hydra = _recomposed(
        hydra,
        app=_with_flags(hydra.app, arguments),
        content=filler.tree(hydra.content),
        changes=tuple(change._replace(text=_filled(filler, change)) for change in hydra.changes),
        arguments=arguments,
    )
    content = hydra.content.without(*_option_names(hydra.content) & {choice.key for choice in group_choices(hydra)})
    hydra = _recomposed(hydra, content=content)
    if hydra.composed:
        refuse_disagreements(hydra.composed, layers.root(hydra.composed.only()), layers.document.wrapped)
        for path, node in referenced(hydra.composed, filler):
            content = with_value(content, path, node)
    return _recomposed(hydra, content=content)


def _shows_in(content: Map, app: HydraApp, change: Change) -> bool:
    """Whether the override is also written into the content, where the settings can refer to it."""
    if is_choice(app, change):  # the file may hold the option's name, for `args: ["model=${model}"]`
        return change.key in _option_names(content)
    return isinstance(change.value, Map) or not isinstance(find(content, change.path), Map)


def _option_names(content: Map) -> set[str]:
    """The top-level keys that hold text."""
    return {key for key, node in content.entries.items() if isinstance(node, Scalar) and isinstance(node.value, str)}


def _recomposed(hydra: HydraContent, **fields: Any) -> HydraContent:
    new = hydra._replace(**fields)
    before, after = ((h.app, to_yaml(h.content), [change.text for change in h.overrides]) for h in (hydra, new))
    return new if before == after else _composed(new)[0]


def group_choices(hydra: HydraContent) -> list[Change]:
    return [change for change in hydra.overrides if is_choice(hydra.app, change)]


def _composed(hydra: HydraContent) -> tuple[HydraContent, Map]:
    """With as much of the config as can be seen."""
    try:
        if not hydra.app.inspectable and hydra.app.config_dir is None:
            raise CannotCompose("its config files were not found")
        seen = compose(hydra.app, hydra.content, hydra.whole, hydra.overrides)
        hydra = hydra._replace(composed=seen.tree)
    except CannotCompose as why:
        seen = _outline(hydra)
        hydra = hydra._replace(composed=None, not_composed=str(why))
    return hydra._replace(choices=seen.choices, settings=seen.hydra), seen.tree


def _outline(hydra: HydraContent) -> Composed:
    """The groups and Hydra's own settings, which the app's files tell even if its whole config cannot be composed."""
    own = [change for change in hydra.overrides if change.path[0] == "hydra"]
    choices = group_choices(hydra)
    seen = Composed(hydra.content, {}, {})
    for kept in (hydra.overrides, [*choices, *own], [*(choice for choice in choices if choice.prefix == "+"), *own]):
        with contextlib.suppress(ConfigError, CannotCompose):
            seen = compose(hydra.app, hydra.content, hydra.whole, kept, partly=True)
            break
    if "keys" not in (answer := hydra.answer):
        return seen
    told = {"sweeper": {"params": answer["params"]}, "mode": seen.hydra.get("mode") or answer["mode"]}
    return Composed(seen.tree, seen.choices | {"hydra/sweeper": answer["sweeper"]}, seen.hydra | told)


def _written_arguments(layers: Layers) -> list[str]:
    args = find(layers.meta, ("launch", "args"))
    return [] if args is None or isinstance(args, Map) else [node.text for _, node in strings(args)]


def _sorted(layers: Layers, args: Sequence[Word]) -> HydraArguments:
    """A stage's arguments have the last word, and so has one that builds on its own key, as `out=${out}/a` does."""
    building = [key_of(word(text)) for text in _written_arguments(layers) if f"${{{key_of(word(text))}}}" in text]
    return sort_arguments(args, None if layers.document.is_stage else building)


def _with_flags(app: HydraApp, arguments: HydraArguments) -> HydraApp:
    if name := literal(arguments.flags.get("--config-name", ())):
        app = app._replace(config_name=name.removesuffix(".yaml"))
    if (path := literal(arguments.flags.get("--config-path", ()))) and app.source:
        app = app._replace(config_dir=Path(os.path.normpath(app.source.parent / path)))
    return app


def _filled(filler: Filler, change: Change) -> str:
    if change.value is None or (filled := filler.node(change.value, change.path)) == change.value:
        return change.text
    return f"{change.prefix}{change.key}={hydra_value(filled)}"


def _shared_overrides(document: Document, keys: set[str], is_unknown: bool) -> Iterator[Change]:
    """`name=vit` names the run. It is the app's override too, unless the app is known to have no such key."""
    heads = {head.lstrip("+~"): head for head in (override.partition("=")[0] for override in document.overrides)}
    for key in filter(heads.__contains__, _SHARED_KEYS):
        node, is_added = document.meta.entries.get(key), heads[key].startswith("+")
        if node and not is_null(node) and (key in keys or is_added or is_unknown):
            prefix, value = "++" if is_added or key not in keys else "", _as_text(node)
            yield Change(prefix, key, value, f"{prefix}{key}={hydra_value(value)}", node.at)


def _as_text(node: Node) -> Node:
    return node if node.text is None else Scalar(node.text, node.text, node.at)


def _keys(config: Map) -> set[str]:
    return {*map(group_of, entries(config)), *map(str, config.entries)} - {"", "defaults", "_self_", *_SHARED_KEYS}


def _is_whole(document: Document, app: HydraApp) -> tuple[bool, str]:
    own = entries(document.content)
    if app.config_name is None and app.inspectable:
        return True, "the app names no primary config"
    if "_self_" in own and not any(e.startswith("override ") and "hydra/" not in e for e in own):
        if document.folder == app.config_dir or app.config_name is None:
            return True, "the file has its own defaults list, as a primary config has"
        theirs = _keys(primary_config(app))
        repeated = len(theirs & _keys(document.content))
        if theirs and (repeated == len(theirs) or repeated >= max(_SUBSTANTIAL, len(theirs) / 2)):
            return True, f"the file has its own defaults list and repeats most of `{app.config_name}`"
    if app.config_name in own:
        return True, f"the file's defaults list takes in `{app.config_name}`"
    return False, f"the app has its own primary config{f' `{app.config_name}`' if app.config_name else ''}"
