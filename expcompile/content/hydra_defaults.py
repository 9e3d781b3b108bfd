"""The file's defaults list, rewritten for a config that is added to an app's own."""

import re
from collections.abc import Collection, Sequence

from expcompile.config.nodes import Map, Node, Scalar, Seq, find, from_python, with_value
from expcompile.content.composing import CannotCompose, compose
from expcompile.content.hydra_app import HydraApp, primary_config
from expcompile.content.overrides import Change
from expcompile.content.typos import is_typo
from expcompile.errors import ConfigError, bad_input

_UNUSED = re.compile(r"Could not override '([^']+)'\.(?: Did you mean to override (?:one of )?(.*?)\?)?")
_TWICE = re.compile(r"Multiple values for (\S+)\. |(\S+) appears more than once")


def entries(config: Map) -> list[str]:
    """The entries of a config's defaults list, without their options."""
    defaults = config.entries.get("defaults")
    items = defaults.items if isinstance(defaults, Seq) else []
    return [str(key) for item in items for key in (item.entries if isinstance(item, Map) else [item.text])]


def group_of(entry: str) -> str:
    return "".join(entry.split()[-1:]).lstrip("/")


def with_primary(content: Map, app: HydraApp, whole: bool, choices: Sequence[Change]) -> Map:
    """Hydra 1.3 drops a primary config whose defaults list has only `override` entries, once a group is added to it."""
    primary = content if whole else primary_config(app)
    if not (listed := entries(primary)) or not all(entry.startswith("override ") for entry in listed):
        return content
    defaults, at = content.entries.get("defaults"), primary.entries["defaults"].at
    if not whole and (find(primary, ("hydra", "searchpath")) or any(choice.prefix == "+" for choice in choices)):
        message = "Hydra would drop this config, since a group is added to a defaults list that has no `_self_`"
        raise bad_input("compose-failed", message, at, "Add `_self_` as the list's first entry.")
    first = from_python("_self_" if whole else f"/{app.config_name}", at)
    return with_value(content, ["defaults"], Seq([first, *(defaults.items if isinstance(defaults, Seq) else ())], at))


def as_overlay(defaults: Seq, app: HydraApp, choices: Sequence[Change]) -> Seq:
    """`model: big` means what `model=big` means if the app chooses that group anywhere, and `+model=big` if not.

    Which it is can depend on the other choices, so a guess is corrected by what Hydra says of it.
    """
    written = {
        group_of(str(k)): item.where(k) for item in defaults.items if isinstance(item, Map) for k in item.entries
    }
    primary = primary_config(app)
    added = set(written) - set(map(group_of, entries(primary))) if primary.entries and not app.inspectable else set()
    settled = set()
    for _ in range(2 * len(written)):
        try:
            compose(app, Map({"defaults": _rewritten(defaults, added)}, defaults.at, {}), False, choices, partly=True)
            break
        except (ConfigError, CannotCompose) as error:
            unused, twice = _UNUSED.search(str(error)), _TWICE.search(str(error))
        group = unused[1] if unused else (twice[1] or twice[2]) if twice else ""
        # Hydra calls `model@model` just `model`.
        group = next((name for name in written if name in (group, f"{group}@{group.replace('/', '.')}")), "")
        if not group or group in settled or (unused and not (primary.entries or app.inspectable)):
            break
        packaged = unused[2].split(", ") if unused and unused[2] else []
        if packaged and ("@" not in group or any(is_typo(group, other) for other in packaged)):
            message = f"the app has no `{group}` to choose, only {' and '.join(f'`{name}`' for name in packaged)}"
            raise bad_input("unknown-group", message, written[group], "Name one of those.")
        if twice:
            settled.add(group)
        added = added - {group} if twice else added | {group}
    return _rewritten(defaults, added)


def _rewritten(defaults: Seq, added: Collection[str]) -> Seq:
    """A group's file must name other groups absolutely, and put `override` last."""
    first: list[Node] = []
    overriding: list[Node] = []
    for item in defaults.items:
        if isinstance(item, Map) and len(item.entries) == 1:
            ((key, option),) = item.entries.items()
            keywords, group = str(key).split()[:-1], group_of(str(key))
            keywords = keywords if group in added else ["override"]
            entry = Map({" ".join([*keywords, f"/{group}"]): option}, item.at, {})
            (overriding if "override" in keywords else first).append(entry)
        elif isinstance(item, Scalar) and item.text != "_self_":
            name = "/" + item.text.lstrip("/")
            first.append(Scalar(name, name, item.at))
        else:
            first.append(item)
    return Seq([*first, *overriding], defaults.at)
