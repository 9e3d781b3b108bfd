"""Where the content does something other than was meant to a Hydra app's config."""

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from expcompile.errors import ConfigError, Problem, warning
from expcompile.hydra_app.composition import CannotCompose, compose, composing_once, group_options, is_choice
from expcompile.hydra_app.defaults_list import entries, group_of
from expcompile.hydra_app.overrides import Change, hydra_value
from expcompile.hydra_app.typos import is_typo
from expcompile.resolve.hydra_content import HydraContent, group_choices
from expcompile.resolve.required_paths import placeholders
from expcompile.source.modules import Module
from expcompile.yaml.nodes import (
    KeyPath,
    Map,
    Node,
    Seq,
    dotted,
    find,
    strings,
    to_python,
    undotted,
    walk,
    with_value,
)


def likely_hydra_mistakes(
    hydra: HydraContent, root: Map, modules: Iterable[Module], skipped: Collection[str]
) -> list[Problem]:
    """The warnings; errors are raised. Each is first suspected cheaply, since confirming it takes a composition."""
    problems, own = list(_groups_as_keys(hydra)), {problem.message for problem in placeholders(hydra.content)}
    for problem in placeholders(hydra.composed) if hydra.composed else ():
        if problem.message not in own:  # OmegaConf minds a `???` only when it is read
            problems.append(problem._replace(fix=f"That is fine if the app never reads it. {problem.fix}"))
    # The app's config need not stand without the content.
    with contextlib.suppress(ConfigError, CannotCompose), composing_once():
        problems += _overruled_values(hydra)
        if not hydra.whole:
            problems += _misspelt_keys(hydra, hydra.composed, root, modules) if hydra.composed else ()
            problems += _overruled_defaults(hydra)
    if errors := [problem for problem in problems if problem.severity == "error" and problem.code not in skipped]:
        raise ConfigError(*errors)
    return problems


def _underneath(hydra: HydraContent, choices: Sequence[Change]) -> Map:
    """What the content's values are laid over."""
    kept = hydra.content.only("defaults")
    if path := find(hydra.content, ("hydra", "searchpath")):
        kept = with_value(kept, ("hydra", "searchpath"), path)
    return compose(hydra.app, kept, hydra.whole, choices, partly=True).tree


def _groups_as_keys(hydra: HydraContent) -> Iterator[Problem]:
    for key, node in hydra.content.entries.items():
        named = [item.text for item in node.items] if isinstance(node, Seq) else [node.text]
        if hydra.whole or not named or None in named or not {*named} <= {*group_options(hydra.app, str(key))}:
            continue
        message = f"`{key}` is a config group, but written like this it is only text, and chooses nothing"
        fix = f"Write `defaults: [{{{key}: {hydra_value(node)}}}]`."
        # An app that does not choose from the group may read the name itself.
        yield Problem(
            "group-as-key", message, hydra.content.where(key), fix, "error" if key in hydra.choices else "warning"
        )


def _misspelt_keys(hydra: HydraContent, composed: Map, root: Map, modules: Iterable[Module]) -> Iterator[Problem]:
    """An error if nothing could read the new key, since the app would run with its default for the one meant."""
    suspects = []
    for path, own in walk(hydra.content.without("defaults", "hydra")):
        if isinstance(own, Map) and isinstance(theirs := find(composed, path), Map):
            others = [str(key) for key in theirs.entries if key not in own.entries]
            near = ((key, other) for key in own.entries for other in others if is_typo(str(key), other))
            suspects += [((*path, key), other, own.where(key)) for key, other in near]
    underneath = _underneath(hydra, group_choices(hydra)) if suspects else composed
    texts = [*(one.text for one in modules), *(node.text for _, node in strings(root))] if suspects else []
    for path, other, at in suspects:
        meant = (*path[:-1], other)
        if find(underneath, path) is None and find(underneath, meant) is not None:
            message = f"the app's config has no key `{dotted(path)}`, so this adds one"
            fix, name = f"Did you mean `{dotted(meant)}`?", rf"\b{re.escape(str(path[-1]))}\b"
            is_passed_on = any(find(composed, (*path[:depth], "_target_")) for depth in range(len(path)))
            if is_passed_on or any(re.search(name, text) for text in texts):
                yield warning("new-key", message, at, fix)
            else:
                fix += "\nIf the app does read it, add `--skip-check new-key`."
                yield Problem("new-key", f"{message} that its source never names", at, fix)


def _own_values(hydra: HydraContent) -> list[tuple[KeyPath, Node]]:
    """The file's values that reach the app, without those that an override sets."""
    overridden = [change.path for change in hydra.overrides if not is_choice(hydra.app, change)]
    return [
        (path, node)
        for path, node in walk(hydra.content.without("defaults", "hydra"))
        if not isinstance(node, Map)
        and not any(type(key) is int for key in path)
        and not any(path[: len(other)] == other for other in overridden)
        and node.text != "???"
        and (hydra.composed is None or _value(hydra.composed, path) == _value(hydra.content, path))
    ]


def _value(tree: Map, path: KeyPath) -> list[object]:
    """Empty if there is no such key."""
    return [] if (node := find(tree, path)) is None else [to_python(node)]


def _overruled_values(hydra: HydraContent) -> Iterator[Problem]:
    """The file's values win over a group that an override chooses. That must leave the choice some effect."""
    choices = group_choices(hydra)
    values = _own_values(hydra) if choices else []
    for choice in (choice for choice in choices if values and choice.prefix != "~"):
        with_it = _underneath(hydra, choices)
        lost = [(path, node) for path, node in values if _value(with_it, path) not in ([], [to_python(node)], ["???"])]
        if not lost:
            continue
        try:
            without = _underneath(hydra, [other for other in choices if other is not choice])
        except (ConfigError, CannotCompose):
            without = with_it.only()
        target = (*undotted(choice.key.rpartition("@")[2].replace("/", ".")), "_target_")
        lost = [(path, node) for path, node in lost if path == target or _value(with_it, path) != _value(without, path)]
        is_void = lost and _laid_over(with_it, values) == _laid_over(without, values)
        for path, node in lost:
            wanted, key = hydra_value(find(with_it, path) or node), dotted(path)
            message = f"the file's `{key}` wins over `{choice.text}`, which sets {wanted}"
            fix = f"Remove it, or pass {key}=VALUE too."
            if is_void or path[-1] == "_target_":
                yield Problem("overruled-group", f"{message}, so that choice cannot take effect", node.at, fix)
            else:
                yield warning("overruled-group", message, node.at, fix)


def _laid_over(tree: Map, values: list[tuple[KeyPath, Node]]) -> object:
    for path, node in values:
        tree = with_value(tree, path, node)
    return to_python(tree)


def _overruled_defaults(hydra: HydraContent) -> Iterator[Problem]:
    """The file's defaults list wins in the same way over the choices that a chosen group makes."""
    choices, defaults = group_choices(hydra), hydra.content.entries.get("defaults")
    groups = set(map(group_of, entries(hydra.content))) - {choice.key for choice in choices}
    if not (groups and choices and defaults):
        return
    wanted, usual = (compose(hydra.app, None, False, made, partly=True).choices for made in (choices, ()))
    for group in sorted(groups & wanted.keys() & hydra.choices.keys()):
        if wanted[group] not in (usual.get(group), hydra.choices[group]):
            typed = " ".join(choice.text for choice in choices)
            message = f"the file's choice of `{group}` wins over `{typed}`, which chooses {wanted[group]}"
            yield warning("overruled-group", message, defaults.at, f"Remove it, or pass {group}=OPTION too.")
