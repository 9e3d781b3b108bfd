"""What the command line's overrides make of a sweep."""

import re
from collections.abc import Iterable, Sequence

from expcompile.errors import ConfigError
from expcompile.hydra_app.overrides import apply_change, read_change
from expcompile.plan.sweep.axes import AxisReader, listed_axis
from expcompile.plan.sweep.points import Axis, bare
from expcompile.settings.experiment_file import Document, override_location, override_value
from expcompile.yaml.nodes import Map, Node, Scalar, Seq, dotted, find, from_python, is_null, walk, with_value
from expcompile.yaml.references import escape

FILLED_META = (["launch", "args"], ["env", "vars"])
_FIXED_LAUNCH = ("output_dir", "sweep", "local", "stages", "snapshot", "sample_usage", "site", "rehearsal")


def may_sweep(document: Document, override: str) -> bool:
    """A setting of the whole sweep is never an axis, so `launch.local.gpu_ids=0,1` is a list even with -m."""
    return bool(re.search(r"[,(]", override)) and not is_fixed(document.meta_key(override.partition("=")[0]))


def is_fixed(meta: list[str] | None) -> bool:
    if meta and meta[:2] == ["launch", "stages"] and meta[3:]:
        return meta[3] in ("name", "after", "gather", "gpu_ids")
    return meta in (["name"], ["launch"]) or bool(meta and meta[0] == "launch" and meta[1] in _FIXED_LAUNCH)


def read_overrides(
    document: Document, overrides: Sequence[str], multirun: bool, reader: AxisReader, own: Sequence[Axis]
) -> tuple[list[Axis], list[str]]:
    """The axes among the overrides, and the others.

    One value is an axis too, where more may follow, so that its point keeps its id when the sweep is widened.
    """
    spellings = {bare(key): key for axis in own for key in axis.keys}
    axes: dict[str, Axis] = {}
    fixed = []
    for override in overrides:
        key, equals, text = override.partition("=")
        key, meta, at = spellings.get(key, key), document.meta_key(key), override_location(override)
        axis = None
        if multirun and may_sweep(document, override):
            try:
                axis = reader.of_override(key + equals + text, at)
            except ConfigError as error:
                if not meta or error.problems[0].code != "bad-override":  # a meta value need not be in Hydra's grammar
                    raise
        may_grow = bare(key) in spellings or (multirun and (not meta or meta[:2] in FILLED_META))
        may_grow = may_grow or _is_within_a_mapping(bare(key), own)  # as the later axis, it wins
        if not axis and may_grow and equals and not key.startswith("~"):
            value = override_value(text, at) if meta else read_change(override).value
            axis = listed_axis(key, [value] if value else [], at)
        if axis:
            axes[bare(key)] = axis  # the last word counts, as it does to Hydra
        else:
            axes.pop(bare(key), None)
            fixed.append(override)
    return list(axes.values()), fixed


def _is_within_a_mapping(key: str, axes: Sequence[Axis]) -> bool:
    above = {name for axis in axes for name in axis.keys if key.startswith(f"{bare(name)}.")}
    rows = (row for axis in axes if not above.isdisjoint(axis.keys) for row in axis.rows())
    return any(cell.key in above and isinstance(cell.node, Map) for row in rows for cell in row)


def keys_set_by(override: str) -> set[str]:
    """`d={a: 1}` sets `d.a` too."""
    key, _, text = bare(override).partition("=")
    if not text.startswith("{"):
        return {key}
    value = override_value(re.sub(r"([{,] *[\w.-]+):", r"\1: ", text), override_location(override))  # as YAML has it
    return {key, *(f"{key}.{dotted(path)}" for path, node in walk(value) if path and not isinstance(node, Map))}


def restated(document: Document, named: set[str], given: Iterable[Axis], is_hydra: bool) -> Document:
    """The document with its overrides written in, as a file that has the same points.

    `named` are the keys of all the overrides, and `given` the axes among them.
    """
    sweep = document.meta.section("launch").section("sweep")
    for part in ("grid", "zip", "list", "random"):
        if part in sweep.entries:
            sweep = with_value(sweep, [part], _pruned(sweep.entries[part], named, is_random=part == "random"))
    if space := find(sweep, ("search", "space")):
        sweep = with_value(sweep, ["search", "space"], _pruned(space, named))
    typed = {bare(key): text for key, _, text in (override.partition("=") for override in document.overrides)}
    grid: dict[str, Node] = {}
    for axis, key, at in ((one, *entry) for one in given for entry in one.keys.items()):
        text = typed[bare(key)]
        grid[key] = Scalar(text, text, at) if text.startswith("range(") else Seq([r[0].node for r in axis.rows()], at)
    content = document.content
    for change in map(read_change, document.content_overrides):
        if not is_hydra:
            content = apply_change(content, change)
        elif change.value and change.prefix != "~":  # it may name a group, or a key that only the app has
            grid[change.prefix + change.key] = Seq([change.value], change.at)
    for key, values in grid.items():
        sweep = with_value(sweep, ["grid", key], values)
    result = document.with_meta(("launch", "sweep"), sweep)._replace(content=content, content_overrides=())
    return with_deletions(result, document.overrides) if is_hydra else result


def with_deletions(document: Document, overrides: Iterable[str]) -> Document:
    """A file cannot take a key out of a Hydra app's config, so `~key` stays on the command line."""
    args = find(document.meta, ("launch", "args"))
    if isinstance(args, Map):
        return document  # which has no way to spell it
    items = args.items if isinstance(args, Seq) else [args] if args and not is_null(args) else []
    wanted = (escape(o) for o in overrides if o.startswith("~") and not document.meta_key(o.partition("=")[0]))
    missing = [text for text in wanted if all(item.text != text for item in items)]
    at = document.meta.at
    return document.with_meta(("launch", "args"), from_python([*missing, *items], at)) if missing else document


def _pruned(node: Node, named: set[str], prefix: str = "", is_random: bool = False) -> Node | None:
    """A part of the sweep without the `named` keys; None if that leaves nothing to vary."""
    if isinstance(node, Seq) and not prefix:
        return Seq([_pruned(point, named) or Map({}, point.at, {}) for point in node.items], node.at)
    if not isinstance(node, Map) or not node.entries:
        return node
    own = {key: item for key, item in node.entries.items() if is_random and isinstance(item, Scalar)}
    kept: dict[object, Node] = {}
    for key, item in node.without(*own).entries.items():
        name = prefix + bare(str(key))
        if named.isdisjoint((name, name.removeprefix("params."))) and (rest := _pruned(item, named, f"{name}.")):
            kept[key] = rest
    return node._replace(entries={**own, **kept}) if kept else None
