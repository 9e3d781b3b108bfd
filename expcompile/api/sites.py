"""Site profiles: those that can be used here, and one for the live cluster."""

from pathlib import Path
from typing import Any, NamedTuple

from expcompile.errors import ConfigError, Location
from expcompile.sites.profiles import choose_profile, load_profile, profile_files, user_folder
from expcompile.yaml.nodes import Map, Node, Seq, map_of
from expcompile.yaml.writer import to_yaml


class SiteText(NamedTuple):
    name: str
    path: Path  # of a detected profile, where it would be found
    keys: dict[str, Any]
    notes: list[str]

    @property
    def yaml(self) -> str:
        return to_yaml(map_of(self.keys, Location(""))).rstrip("\n")


def site_names(folder: Path) -> list[str]:
    return sorted({path.stem for path in profile_files(folder)})


def list_sites() -> tuple[list[dict[str, Any]], list[str]]:
    """A row for each profile, and an error for each broken one."""
    here, rows, errors = Path.cwd(), [], []
    try:
        chosen = choose_profile(None, None, "", here).path
    except ConfigError as error:
        chosen = None
        errors.append(str(error))
    files = list(profile_files(here))
    for path in sorted({path.stem.lower(): path for path in reversed(files)}.values(), key=lambda path: path.stem):
        try:
            site = load_profile(str(path), here).site
        except ConfigError as error:
            errors.append(str(error))
            continue
        about = {"description": site.description, "status": site.status}
        rows.append({"name": path.stem, **about, "file": str(path), "chosen": path == chosen})
    return rows, list(dict.fromkeys(errors))


def show_site(name: str | None) -> SiteText:
    """With what it extends merged in. With no `name`, the one that would be used here; its note says why."""
    profile = choose_profile(name, None, "", Path.cwd())
    if failures := profile.tree.entries.get("failures"):  # which no compile reads
        from expcompile.diagnosis.kinds import read_kinds

        read_kinds(failures)
    keys = _as_typed(profile.tree.without("extends"))
    return SiteText(profile.name, profile.path, keys, [] if name else [f"used here since {profile.reason}"])


def detect_site() -> SiteText:
    from expcompile.schedulers.slurm.site_detection import detect_profile

    name, keys, notes = detect_profile()
    return SiteText(name, user_folder() / "sites" / f"{name}.yaml", keys, notes)


def _as_typed(node: Node) -> Any:
    """A profile's values are read from their text, so `12:00:00` must not become 43200."""
    if isinstance(node, Map):
        return {str(key): _as_typed(item) for key, item in node.entries.items()}
    if isinstance(node, Seq):
        return [_as_typed(item) for item in node.items]
    is_plain = node.value is None or isinstance(node.value, bool) or str(node.value) == node.text
    return node.value if is_plain and node.text.lower() not in ("on", "off", "yes", "no") else node.text
