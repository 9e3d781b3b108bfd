"""Reading what a sweep varies, from `launch.sweep` and from overrides in Hydra's sweep grammar."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from expcompile.errors import Location, bad_input, did_you_mean
from expcompile.hydra_app.overrides import parse_override
from expcompile.plan.sweep.points import Axis, Point, bare, cell
from expcompile.settings.experiment_file import override_location
from expcompile.settings.meta_keys import Sweep
from expcompile.yaml.nodes import Map, Node, Scalar, Seq, from_python, to_python

DISTRIBUTIONS = ("uniform", "log_uniform", "choice")
_RANDOM_FIX = "Write `count: 20`, `seed: 0`, and keys such as `lr: {log_uniform: [1e-5, 1e-2]}`."
_SWEEP_CALL = re.compile(r"(range|choice|glob|interval)\(.*\)")


def listed_axis(key: str, values: Sequence[Node], at: Location) -> Axis:
    if not values:
        raise bad_input("bad-sweep", f"`{key}` has no values", at, "Give at least one.")
    return Axis({key: at}, len(values), lambda: ((cell(key, value),) for value in values))


def flat(node: Node, what: str, prefix: str = "", leaves: Sequence[str] = ()) -> Iterator[tuple[str, Node, Location]]:
    """Nested mappings as dotted keys. One that has a key among `leaves` is a value."""
    if not isinstance(node, Map):
        raise bad_input("bad-sweep", f"{what} must be a mapping", node.at, "Write `key: values` lines.")
    for key, item in node.entries.items():
        if not re.fullmatch(r"(\+\+?)?[^\x00-\x1f\x7f=+~][^\x00-\x1f\x7f=]*", str(key)):
            fix = "Write it as in an override: `a.b`, or `+a.b` to add it."
            raise bad_input("bad-sweep", f"{str(key)!r} is not a key that can be swept", node.where(key), fix)
        if isinstance(item, Map) and item.entries and not any(str(k).replace("-", "_") in leaves for k in item.entries):
            yield from flat(item, what, f"{prefix}{key}.", leaves)
        else:
            yield str(key).removesuffix(bare(str(key))) + prefix + bare(str(key)), item, node.where(key)


class AxisReader:
    """`follow` resolves a value that is one interpolation; `options` lists a config group's."""

    def __init__(self, follow: Callable[[Node], Node], options: Callable[[str], list[str]]) -> None:
        self.follow, self.options = follow, options

    def of_file(self, sweep: Sweep) -> list[Axis]:
        axes = [self._values(*entry) for entry in flat(sweep.grid, "`grid`")] if sweep.grid else []
        readers = ((sweep.zip, self._zipped), (sweep.list, _listed), (sweep.random, self._drawn))
        return axes + [read(node) for node, read in readers if node]

    def of_override(self, override: str, at: Location | None = None) -> Axis | None:
        """None if the override has one value."""
        from hydra.core.override_parser.types import Override

        parsed, at = parse_override(override), at or override_location(override)
        if not parsed.is_sweep_override():
            return None
        (key, _, typed), sweep = override.partition("="), parsed.value()
        if key.startswith("~"):
            raise bad_input("bad-sweep", "a deletion cannot be swept", at, f"Write `{key}`.")
        if parsed.is_interval_sweep():
            raise bad_input("bad-sweep", "an interval has no list of values", at, "Use `launch.sweep.random`.")
        if parsed.is_range_sweep():
            steps = (sweep.stop - sweep.start) / sweep.step if sweep.step else math.nan
            if not math.isfinite(steps):
                raise bad_input("bad-sweep", f"the range of `{key}` never ends", at, "Check its ends and its step.")
            axis = Axis({key: at}, math.ceil(steps), lambda: ((cell(key, from_python(n, at)),) for n in sweep.range()))
            return axis if steps > 0 else listed_axis(key, [], at)
        if hasattr(sweep, "filter"):  # a glob
            return listed_axis(key, [from_python(name, at) for name in sweep.filter(self.options(bare(key)))], at)
        values = [from_python(value, at) for value in parsed.sweep_iterator(Override._convert_value)]
        if len(texts := typed.split(",")) == len(values) and not re.search(r"[\[{('\"\\]", typed):
            values = [node._replace(text=text.strip()) for node, text in zip(values, texts, strict=True)]
        return listed_axis(key, values, at)

    def _values(self, key: str, node: Node, at: Location) -> Axis:
        found = self.follow(node)
        if isinstance(found, Scalar) and _SWEEP_CALL.fullmatch(found.text):
            return self.of_override(f"{key}={found.text}", at) or listed_axis(key, [], at)
        return listed_axis(key, found.items if isinstance(found, Seq) else [node], at)

    def _zipped(self, node: Node) -> Axis:
        axes = [self._values(*entry) for entry in flat(node, "`zip`")]
        if len({axis.size for axis in axes}) != 1:
            sizes = ", ".join(f"`{key}` has {axis.size}" for axis in axes for key in axis.keys) or "it has none"
            raise bad_input("bad-sweep", f"`zip` needs lists of one length: {sizes}", node.at, "Even them out.")
        keys = swept_keys(axes)
        return Axis(keys, axes[0].size, lambda: (sum(r, ()) for r in zip(*(a.rows() for a in axes), strict=False)))

    def _drawn(self, node: Node) -> Axis:
        entries = {key: (self.follow(item), at) for key, item, at in flat(node, "`random`", leaves=DISTRIBUTIONS)}
        # A `seed` or `count` with a distribution is the program's own; so is anything under `params`.
        own = {key: entries.pop(key)[0] for key in ("count", "seed") if isinstance(entries.get(key, [0])[0], Scalar)}
        count, seed = (own[key].text or "" if key in own else "0" for key in ("count", "seed"))
        if not (re.fullmatch(r"[1-9][0-9]{0,30}", count) and seed.isdecimal() and entries):
            raise bad_input("bad-sweep", "`random` needs a `count`, a whole `seed` and a key", node.at, _RANDOM_FIX)
        keys = {re.sub(r"^(\+*)params\.", r"\1", key): entry for key, entry in entries.items()}
        draws = {key: _sampler(key, *entry) for key, entry in keys.items()}

        def rows() -> Iterator[Point]:
            import random

            # A stream for each key keeps the earlier points when `count` grows.
            streams = {key: random.Random(f"{seed}:{bare(key)}").random for key in draws}
            return (tuple([cell(key, draw(streams[key]())) for key, draw in draws.items()]) for _ in range(int(count)))

        return Axis({key: at for key, (_, at) in keys.items()}, int(count), rows)


def _listed(node: Node) -> Axis:
    if not isinstance(node, Seq) or not node.items:
        raise bad_input("bad-sweep", "`list` must be a list of points", node.at, "Write `- {lr: 0.1}` lines.")
    points = [list(flat(item, "a point")) for item in node.items]
    keys = {key: at for point in points for key, _, at in point}
    return Axis(keys, len(points), lambda: (tuple(cell(key, value) for key, value, _ in point) for point in points))


def _sampler(key: str, node: Node, at: Location) -> Callable[[float], Node]:
    """Maps a number from 0 up to 1 to a value."""
    name, values = next(iter(node.entries.items())) if isinstance(node, Map) and len(node.entries) == 1 else ("", node)
    kind = str(name).replace("-", "_")
    if kind not in DISTRIBUTIONS or not isinstance(values, Seq) or not values.items:
        fix = did_you_mean(key.rpartition(".")[2], DISTRIBUTIONS, _RANDOM_FIX)
        raise bad_input("bad-sweep", f"`{key}` needs one of {', '.join(DISTRIBUTIONS)}, with a list", at, fix)
    if kind == "choice":
        return lambda u: values.items[int(u * len(values.items))]
    ends = to_python(values)
    numbers = len(ends) == 2 and all(type(end) in (int, float) and abs(end) < 1e300 for end in ends)
    if not numbers or ends[0] >= ends[1] or (kind != "uniform" and ends[0] <= 0):
        message = f"`{kind}` needs [low, high] with {'' if kind == 'uniform' else '0 < '}low < high"
        raise bad_input("bad-sweep", message, values.at, _RANDOM_FIX)
    low, high = map(float, ends)

    def draw(u: float) -> Node:
        value = low + u * (high - low) if kind == "uniform" else low ** (1 - u) * high**u
        # Rounded, so that ids do not hang on the last bit of a platform's `pow`.
        value = min(max(float(f"{value:.8g}"), low), high)
        return Scalar(value, repr(value), at)

    return draw


def swept_keys(axes: Iterable[Axis]) -> dict[str, Location]:
    keys: dict[str, Location] = {}
    for axis in axes:
        earlier = set(map(bare, keys))
        for key, at in axis.keys.items():
            if bare(key) in earlier:
                raise bad_input("bad-sweep", f"`{key}` is swept twice", at, "Keep it in one place.")
            keys[key] = at
    return keys
