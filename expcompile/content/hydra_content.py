"""Handing the content to a Hydra app: as its primary config, or laid over the one that it has."""

import contextlib
import os
from collections.abc import Sequence
from typing import NamedTuple

from expcompile.config.document import Document
from expcompile.config.nodes import Map, Node, Scalar, Seq, merged, with_value
from expcompile.content.composing import CannotCompose, compose, is_group
from expcompile.content.hydra_app import HydraApp, primary_config
from expcompile.content.overrides import Change, apply_where_present

_SHARED_KEYS = ("name", "description")
_SUBSTANTIAL = 5  # entries of the primary that a file must repeat to be taken for a copy of one


class HydraContent(NamedTuple):
    app: HydraApp
    whole: bool
    reason: str
    content: Map
    changes: tuple[Change, ...]  # given on the app's command line
    composed: Map | None
    not_composed: str = ""
    groups: tuple[str, ...] = ()  # that the composed config draws on

    @property
    def config_paths(self) -> list[str]:
        """The primary config's file and the groups' folders."""
        folder, name = self.app.config_dir, self.app.config_name
        names = [*([f"{name}.yaml"] if name and not self.whole else []), *(g.partition("@")[0] for g in self.groups)]
        return [str(folder / name) for name in names if os.path.exists(folder / name)] if folder else []


def hand_over(document: Document, app: HydraApp, mode: str | None, changes: Sequence[Change]) -> HydraContent:
    primary = primary_config(app)
    whole, reason = (mode == "whole", "`launch.config_mode` says so") if mode else _is_whole(document, app, primary)
    content = apply_where_present(document.content, (c for c in changes if not is_group(app, c.key)))
    shared = document.meta.only(*(() if document.wrapped else _SHARED_KEYS))
    shared = shared._replace(entries={k: _as_text(node) for k, node in shared.entries.items()})
    if "defaults" in content.entries:
        content = merged(content.only("defaults"), merged(shared, content))
    if not whole and isinstance(defaults := content.entries.get("defaults"), Seq):
        content = with_value(content, ["defaults"], _as_overlay(defaults, app, primary))
    composed: Map | None
    try:
        if not app.inspectable and app.config_dir is None:
            raise CannotCompose("its config files were not found")
        composed, choices = compose(app, content, whole, changes)
        not_composed = ""
    except CannotCompose as why:
        composed, choices, not_composed = None, {}, str(why)
    shared = shared.only(*(composed or primary).entries)
    composed = composed and merged(composed, shared)
    groups = tuple(group for group, option in choices.items() if option)
    return HydraContent(app, whole, reason, merged(content, shared), tuple(changes), composed, not_composed, groups)


def _as_text(node: Node) -> Node:
    return node if node.text is None else Scalar(node.text, node.text, node.at)


def _defaults(config: Map) -> list[str]:
    """The entries of a defaults list, without their options."""
    defaults = config.entries.get("defaults")
    items = defaults.items if isinstance(defaults, Seq) else []
    return [str(key) for item in items for key in (item.entries if isinstance(item, Map) else [item.text])]


def _entries(config: Map) -> set[str]:
    groups = {entry.split()[-1].lstrip("/") for entry in _defaults(config) if entry.strip()}
    return (groups | set(map(str, config.entries))) - {"defaults", "_self_", *_SHARED_KEYS}


def _is_whole(document: Document, app: HydraApp, primary: Map) -> tuple[bool, str]:
    own = _defaults(document.content)
    if app.config_name is None and app.inspectable:
        return True, "the app names no primary config"
    if "_self_" in own and not any(e.startswith("override ") and "hydra/" not in e for e in own):
        if document.folder == app.config_dir or app.config_name is None:
            return True, "the file has its own defaults list, as a primary config has"
        theirs = _entries(primary)
        repeated = len(theirs & _entries(document.content))
        if theirs and (repeated == len(theirs) or repeated >= max(_SUBSTANTIAL, len(theirs) / 2)):
            return True, f"the file has its own defaults list and repeats most of `{app.config_name}`"
    if app.config_name in own:
        return True, f"the file's defaults list takes in `{app.config_name}`"
    return False, f"the app has its own primary config{f' `{app.config_name}`' if app.config_name else ''}"


def _as_overlay(defaults: Seq, app: HydraApp, primary: Map) -> Seq:
    """A group's file must name other groups absolutely, and `override` those that are already chosen."""
    chosen = {entry.split()[-1].lstrip("/") for entry in _defaults(primary) if entry.strip()}
    if any(
        "/" in entry.lstrip("/") and " " not in entry
        for entry in _defaults(Map({"defaults": defaults}, defaults.at, {}))
    ):
        with contextlib.suppress(CannotCompose):
            chosen |= compose(app, None, False).choices.keys()
    added: list[Node] = []
    overriding: list[Node] = []
    for item in defaults.items:
        if isinstance(item, Map) and len(item.entries) == 1:
            ((key, option),) = item.entries.items()
            *keywords, group = str(key).split() or [""]
            if group.lstrip("/") in chosen:
                keywords = ["override"]
            entry = Map({" ".join([*keywords, "/" + group.lstrip("/")]): option}, item.at, {})
            (overriding if "override" in keywords else added).append(entry)
        elif isinstance(item, Scalar) and item.text != "_self_":
            name = "/" + item.text.lstrip("/")
            added.append(Scalar(name, name, item.at))
        else:
            added.append(item)
    return Seq([*added, *overriding], defaults.at)
