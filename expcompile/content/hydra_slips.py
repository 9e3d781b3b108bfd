"""Where content that is laid over a Hydra app's config does something other than was meant. These are warnings."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence

from expcompile.config.nodes import KeyPath, Map, Scalar, Seq, dotted, find, to_python, walk
from expcompile.content.composing import CannotCompose, compose, composing_once, group_options, is_group
from expcompile.content.hydra_content import HydraContent
from expcompile.content.overrides import Change, hydra_value
from expcompile.errors import ConfigError, Problem, warning


def hydra_slips(hydra: HydraContent) -> list[Problem]:
    """Each is first suspected cheaply, since confirming it takes another composition."""
    if hydra.whole or hydra.composed is None:
        return []
    problems = list(_groups_as_keys(hydra))
    # The app's config need not stand without the content.
    with contextlib.suppress(ConfigError, CannotCompose), composing_once():
        problems += [*_misspelt_keys(hydra, hydra.composed), *_overruled_groups(hydra)]
    return problems


def _group_choices(hydra: HydraContent) -> list[Change]:
    return [change for change in hydra.changes if is_group(hydra.app, change.key)]


def _underneath(hydra: HydraContent, choices: Sequence[Change]) -> Map:
    """What the content's values are laid over."""
    return compose(hydra.app, hydra.content.only("defaults"), False, choices).tree


def _groups_as_keys(hydra: HydraContent) -> Iterator[Problem]:
    for key, node in hydra.content.entries.items():
        named = [item.text for item in node.items] if isinstance(node, Seq) else [node.text]
        if named and is_group(hydra.app, str(key)) and {*named} <= {*group_options(hydra.app, str(key))}:
            message = f"`{key}` is a config group, but written like this it is only text, and chooses nothing"
            fix = f"Write `defaults: [{{{key}: {hydra_value(node)}}}]`."
            yield warning("group-as-key", message, hydra.content.where(key), fix)


def _misspelt_keys(hydra: HydraContent, composed: Map) -> Iterator[Problem]:
    suspects = []
    for path, own in walk(hydra.content.without("defaults", "hydra")):
        if isinstance(own, Map) and isinstance(theirs := find(composed, path), Map):
            others = [str(key) for key in theirs.entries if key not in own.entries]
            near = ((key, other) for key in own.entries for other in others if _is_slip(str(key), other))
            suspects += [((*path, key), other, own.where(key)) for key, other in near]
    underneath = _underneath(hydra, _group_choices(hydra)) if suspects else composed
    for path, other, at in suspects:
        meant = (*path[:-1], other)
        if find(underneath, path) is None and find(underneath, meant) is not None:
            message = f"the app's config has no key `{dotted(path)}`, so this adds one"
            yield warning("new-key", message, at, f"Did you mean `{dotted(meant)}`?")


def _is_slip(typed: str, known: str) -> bool:
    """One letter added, lost, changed or swapped. `beta2` beside `beta1`, or `lr_g` beside `lr_d`, is no slip."""
    if abs(len(typed) - len(known)) > 1:
        return False
    start = _alike(typed, known)
    end = _alike(typed[start:][::-1], known[start:][::-1])
    ours, theirs = typed[start : len(typed) - end], known[start : len(known) - end]
    is_one_edit = max(len(ours), len(theirs)) == 1 or (len(ours) == 2 and ours == theirs[::-1])
    changed_word = known[:start].rpartition("_")[2] + known[start:].partition("_")[0]
    return is_one_edit and not re.search(r"\d", ours + theirs) and (len(changed_word) > 2 or "_" in ours + theirs)


def _alike(first: str, second: str) -> int:
    """How many letters they start with in common."""
    return next(
        (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(len(first), len(second))
    )


def _overruled_groups(hydra: HydraContent) -> Iterator[Problem]:
    """A group such as `debug` sets keys all over the config, but Hydra merges it before the content."""
    choices = _group_choices(hydra)
    overridden = {change.path for change in hydra.changes}
    values: list[tuple[KeyPath, Scalar]] = [
        (path, node)
        for path, node in walk(hydra.content.without("defaults", "hydra"))
        if isinstance(node, Scalar) and path not in overridden and "${" not in node.text
    ]
    for choice in (choice for choice in choices if values and not choice.prefix and _is_global(hydra, choice)):
        with_it = _underneath(hydra, choices)
        for path, node in values:
            if (wanted := find(with_it, path)) is None or to_python(wanted) == node.value:
                continue
            otherwise = find(_underneath(hydra, [other for other in choices if other is not choice]), path)
            if otherwise is None or to_python(otherwise) != to_python(wanted):
                message = f"the file's `{dotted(path)}` wins over `{choice.text}`, which sets {hydra_value(wanted)}"
                yield warning("overruled-group", message, node.at, f"Remove it, or pass {dotted(path)}=VALUE too.")


def _is_global(hydra: HydraContent, choice: Change) -> bool:
    if not (hydra.app.config_dir and isinstance(choice.value, Scalar)):
        return False
    try:
        text = (hydra.app.config_dir / choice.key / f"{choice.value.text}.yaml").read_bytes()
    except OSError:
        return False
    return bool(re.search(rb"#\s*@package\s+_global_", text))
