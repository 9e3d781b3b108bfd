"""Which of a profile's rules hold for an experiment, and the defaults that they come to."""

import math
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from expcompile.errors import ConfigError
from expcompile.settings.experiment_file import tidy_meta
from expcompile.settings.sbatch_options import Time, seconds
from expcompile.sites.profile_format import Terms
from expcompile.sites.profiles import SiteProfile
from expcompile.yaml.nodes import Map, Scalar, Seq, find, is_null, merged, with_value

# Gives the text of a setting, with its interpolations filled in, when the file lies over the given defaults.
Peek = Callable[[Map, Sequence[str]], "str | None"]


def site_defaults(profile: SiteProfile, own: Map, peek: Peek) -> tuple[Map, SiteProfile]:
    """The layer that goes under the file's `own` meta keys. Each rule sees the defaults of those before it."""
    under = _defaults(profile.site, own)
    applied = []

    def value(key: str) -> str | None:
        return _value(under, own, key, peek)

    def holds(key: str, patterns: Sequence[str]) -> bool:
        text = value(key)
        return text is not None and any(fnmatchcase(text, pattern) for pattern in patterns)

    for name, rule in profile.site.rules.items():
        if rule and all(holds(*condition) for condition in rule.when.items()):
            applied.append(("rules", name))
            under = merged(under, _defaults(rule, own))
    if profile.site.partitions and (terms := profile.site.partitions.get(name := value("slurm.partition") or "")):
        applied.append(("partitions", name))
        under = merged(under, _defaults(terms, own))
    profile = profile._replace(applied=tuple(applied))
    return _within_time_limit(under, profile), profile


def _defaults(terms: Terms, own: Map) -> Map:
    return tidy_meta(terms.defaults or own.only())


def _value(under: Map, own: Map, key: str, peek: Peek) -> str | None:
    """Empty if it is unset, and None if it is no text or cannot be known yet."""
    path = key.split(".")
    node = find(merged(under, own), path)
    if key == "launch.num_gpus" and is_null(find(own, path)) and _value(under, own, "launch.device", peek) == "cpu":
        return "0"
    if is_null(node):
        return "1" if key in ("launch.num_gpus", "launch.num_nodes") else ""
    if isinstance(node, Seq) and path[0] == "slurm" and all(isinstance(item, Scalar) for item in node.items):
        return ",".join(item.text or "" for item in node.items)
    try:
        text = node.text if isinstance(node, Scalar) and "${" not in node.text else peek(under, path) or ""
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
