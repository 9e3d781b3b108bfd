"""The file's defaults list, rewritten for a config that is added to an app's own."""

from collections.abc import Mapping, Sequence

from expcompile.errors import ConfigError, bad_input
from expcompile.hydra_app.composition import CannotCompose, compose
from expcompile.hydra_app.detection import HydraApp, primary_config
from expcompile.hydra_app.overrides import Change
from expcompile.hydra_app.typos import is_typo
from expcompile.yaml.nodes import Map, Node, Scalar, Seq, find, from_python, with_value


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

    Which it is can depend on the other choices, so Hydra is asked about one entry at a time.
    """
    keys = {str(key): item.where(key) for item in defaults.items if isinstance(item, Map) for key in item.entries}
    written, primary = {group_of(key): at for key, at in keys.items()}, primary_config(app)
    chosen = {*map(group_of, entries(primary)), *(group_of(key) for key in keys if key.startswith("override "))}
    is_hidden = not (primary.entries or app.inspectable)  # then a wrong guess is an error in the app
    overrides = {group: True for group in written if group in chosen or is_hidden}

    def known(entries: Mapping[str, bool]) -> list[str] | None:
        """The groups in use with only these entries; None if Hydra refuses them."""
        typed = [choice for choice in choices if choice.key in entries or choice.key not in written]
        try:
            content = Map({"defaults": _rewritten(defaults, entries)}, defaults.at, {})
            return list(compose(app, content, False, typed, partly=True).choices)
        except (ConfigError, CannotCompose):
            return None

    while left := [group for group in written if group not in overrides]:
        if group := next((group for group in left if known(overrides | {group: True})), None):
            overrides[group] = True
            continue
        bringing = (g for g in left if any(known(overrides | {g: False, other: True}) for other in left if other != g))
        group = next(bringing, left[0])
        packaged = sorted(name for name in known(overrides) or () if name.startswith(group.partition("@")[0] + "@"))
        if packaged and ("@" not in group or any(is_typo(group, name) for name in packaged)):
            message = f"the app has no `{group}` to choose, only {' and '.join(f'`{name}`' for name in packaged)}"
            raise bad_input("unknown-group", message, written[group], "Name one of those.")
        overrides[group] = False
    return _rewritten(defaults, overrides)


def _rewritten(defaults: Seq, overrides: Mapping[str, bool]) -> Seq:
    """A group's file names groups absolutely, and puts `override` last. Groups not in `overrides` are left out."""
    first: list[Node] = []
    overriding: list[Node] = []
    for item in defaults.items:
        if isinstance(item, Map) and len(item.entries) == 1:
            ((key, option),) = item.entries.items()
            keywords, group = str(key).split()[:-1], group_of(str(key))
            if group not in overrides:
                continue
            keywords = ["override"] if overrides[group] else keywords
            entry = Map({" ".join([*keywords, f"/{group}"]): option}, item.at, {})
            (overriding if "override" in keywords else first).append(entry)
        elif isinstance(item, Scalar) and item.text != "_self_":
            name = "/" + item.text.lstrip("/")
            first.append(Scalar(name, name, item.at))
        else:
            first.append(item)
    return Seq([*first, *overriding], defaults.at)
