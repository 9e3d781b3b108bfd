"""Site profiles: finding them, choosing one, and reading what one extends."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from expcompile.errors import ConfigError, Location, bad_input, did_you_mean
from expcompile.files import list_folder
from expcompile.settings.field_types import Reader, References, Text
from expcompile.settings.sections import Record
from expcompile.settings.slurm_conf import cluster_name
from expcompile.sites.profile_format import Match, Site, Terms
from expcompile.yaml.files import read_text
from expcompile.yaml.nodes import Map, Scalar, is_null, merged
from expcompile.yaml.reader import parse, parse_mapping

BUNDLED = Path(__file__).parent
PROJECT_FOLDER = ".expcompile"
_ADDED_UP = ("modules", "srun_options", "rank_srun_options")


class SiteProfile(NamedTuple):
    name: str
    path: Path
    site: Site
    tree: Map  # with what it extends merged in
    reason: str = ""
    applied: tuple[tuple[str, str], ...] = ()  # the experiment's rules and partition, as paths in `tree`

    def layers(self) -> dict[tuple[str, ...], Terms]:
        """The terms that hold for the experiment, by their path in `tree`, the most general first."""
        return {(): self.site, **{(kind, name): getattr(self.site, kind)[name] for kind, name in self.applied}}

    @property
    def terms(self) -> Terms:
        """What the layers come to for the script. Limits and rules for options are each held on their own."""
        result = Terms()
        for layer in self.layers().values():
            replaced = {key: getattr(layer, key) for key in ("gpu_request", "cpus_per_node", "cpus_per_gpu")}
            added = {key: (*getattr(result, key), *getattr(layer, key)) for key in _ADDED_UP}
            result = result.replace(**added, **{key: value for key, value in replaced.items() if value})
        return result


def user_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "expcompile")


def _own_folders(start: Path) -> list[Path]:
    """The project's folder, nearest above `start`, and the user's."""
    project = next((up for up in (start, *start.parents) if os.path.isdir(f"{up}/{PROJECT_FOLDER}")), None)
    return [project / PROJECT_FOLDER, user_folder()] if project else [user_folder()]


def profile_files(start: Path) -> Iterator[Path]:
    """Every profile, first those that shadow the others: the project's, the user's, the site's, the bundled."""
    shared = os.environ.get("EXPCOMPILE_SITE_PATH", "/etc/expcompile/sites").split(os.pathsep)
    folders = [*(folder / "sites" for folder in _own_folders(start)), *map(Path, filter(None, shared)), BUNDLED]
    for folder in folders:
        names = sorted(list_folder(folder))
        yield from (folder / name for name in names if name.endswith((".yaml", ".yml")) and name[0] != ".")


@lru_cache(maxsize=64)  # every stage and kind of point chooses its profile anew
def _parse(text: str, path: Path) -> Map:
    return parse_mapping(text, Location(str(path), origin="site"), [])


def _locate(name: str, start: Path, at: Location | None, skip: tuple[Path, ...] = ()) -> Path:
    if "/" in name or name.endswith((".yaml", ".yml")):
        folder = Path() if at is None or at.origin == "override" else Path(at.file).parent
        candidates = [Path(os.path.abspath(folder / os.path.expanduser(name)))]
        if not os.path.exists(candidates[0]):
            raise bad_input("unknown-site", f"there is no site profile at {candidates[0]}", at, "Check the path.")
    else:
        candidates = [path for path in profile_files(start) if path.stem.lower() == name.lower()]
    if not candidates:
        names = sorted({path.stem for path in profile_files(start)})
        fix = did_you_mean(name, names, f"The known sites are {', '.join(names)}.")
        raise bad_input("unknown-site", f"unknown site `{name}`", at, fix)
    # Skipping lets a project's `dcu` extend the bundled `dcu`.
    found = next((path for path in candidates if path not in skip), None)
    if found is None:
        raise bad_input("unknown-site", f"`{name}` extends itself", at, "Break the circle of `extends`.")
    return found


def _with_ancestors(path: Path, start: Path, seen: tuple[Path, ...] = ()) -> Map:
    tree, seen = _parse(read_text(str(path)), path), (*seen, path)
    parent = tree.entries.get("extends")
    if not isinstance(parent, Scalar) or parent.value is None:
        return tree
    inherited = _with_ancestors(_locate(parent.text, start, parent.at, seen), start, seen)
    return merged(inherited.without("match", "status"), tree)


def load_profile(name: str, start: Path, at: Location | None = None, reason: str = "") -> SiteProfile:
    return _load(_locate(name, start, at), start, reason)


def _load(path: Path, start: Path, reason: str) -> SiteProfile:
    tree = _with_ancestors(path, start)
    return SiteProfile(path.stem, path, Reader(References()).checked(Record(Site), tree, "", ()), tree, reason)


def choose_profile(given: str | None, named: tuple[str, Location] | None, partition: str, start: Path) -> SiteProfile:
    """`given` is from the caller and `named` from `launch.site`."""
    if given:
        return load_profile(given, start, reason="it was asked for with --site")
    if named:
        return load_profile(named[0], start, named[1], "`launch.site` names it")
    if name := os.environ.get("EXPCOMPILE_SITE"):
        return load_profile(name, start, Location("EXPCOMPILE_SITE", origin="override"), "EXPCOMPILE_SITE names it")
    for folder in _own_folders(start):
        if os.path.isfile(file := str(folder / "settings.yaml")):
            settings = parse(read_text(file), Location(file), [])
            if not is_null(settings) and not isinstance(settings, Map):
                raise bad_input("syntax", "expected `key: value` lines", Location(file), "Write `site: NAME`.")
            if isinstance(settings, Map) and (node := settings.entries.get("site")) and not is_null(node):
                return load_profile(Text().scalar(node, "site").text, start, node.at, f"{file} names it")
    files = list(profile_files(start))
    reasons = ((path.stem.lower(), reason) for path in files if (reason := _why_it_matches(path, partition)))
    name, reason = next(reasons, ("generic", "no other profile was named or matches"))
    return _load(next(path for path in files if path.stem.lower() == name), start, reason)


def _match_rule(path: Path) -> Match:
    """Every compile reads this of every profile, so the rest is parsed only where the rule cannot be cut out."""
    text = read_text(str(path))
    before, key, after = f"\n{text}".partition("\nmatch:")
    if not key and not ("match" in text and re.search(r"match['\"]? *:", text)):
        return Match()
    first, *others = after.split("\n")
    block = "\n".join([f"match:{first}", *takewhile(lambda line: line[:1] in " #", others)])
    try:
        tree = _parse("\n" * before.count("\n") + block if key else text, path)
    except ConfigError:
        tree = _parse(text, path)  # it may use an anchor from further up
    rule = tree.entries.get("match")
    return (rule and Reader(References()).checked(Record(Match), rule, "match", ())) or Match()


def _why_it_matches(path: Path, partition: str) -> str:
    rule = _match_rule(path)
    facts = [("partition", partition, rule.partition), ("host", os.uname().nodename, rule.host)]
    facts += [(f"variable {name}", os.environ.get(name, ""), (glob,)) for name, glob in rule.env.items() if glob]
    facts += [("cluster", cluster_name(), rule.cluster)] if rule.cluster else []
    for what, value, patterns in facts:
        if value and any(fnmatchcase(value, pattern) for pattern in patterns):
            return f"it matches the {what} `{value}`"
    return ""
