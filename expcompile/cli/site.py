"""`expcompile site`"""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from expcompile.cli.file_options import print_result
from expcompile.errors import ConfigError, Location, UsageError
from expcompile.sites.profiles import choose_profile, load_profile, profile_files, user_folder
from expcompile.yaml.nodes import Map, Node, Seq, map_of
from expcompile.yaml.writer import to_yaml


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    listing = actions.add_parser("list", help="the profiles that can be used here; * marks the one that would be")
    show = actions.add_parser("show", help="a profile, with what it extends merged in")
    show.add_argument("name", metavar="NAME", nargs="?", help="a name or a file; by default the one that would be used")
    detect = actions.add_parser("detect", help="print a profile for the live cluster")
    where = detect.add_mutually_exclusive_group()
    where.add_argument("-o", "--output", metavar="FILE", help="write it to this file")
    where.add_argument("--save", action="store_true", help="write it among your own profiles, where it is found")
    detect.add_argument("--force", action="store_true", help="replace a file that is there")
    for action in (listing, show, detect):
        action.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    return {"list": _list, "show": _show, "detect": _detect}[args.action](args)


def _list(args: argparse.Namespace) -> int:
    """One broken profile does not hide the others."""
    here, rows, errors = Path.cwd(), [], []
    try:
        chosen = choose_profile(None, None, "", here).path
    except ConfigError as error:
        chosen = None
        errors.append(str(error))
    files = profile_files(here)
    for path in sorted({path.stem.lower(): path for path in reversed(files)}.values(), key=lambda path: path.stem):
        try:
            site = load_profile(str(path), here).site
        except ConfigError as error:
            errors.append(str(error))
            continue
        about = {"description": site.description, "status": site.status}
        rows.append({"name": path.stem, **about, "file": str(path), "chosen": path == chosen})
    width = max((len(str(row["name"])) for row in rows), default=0)
    lines = (f"{'*' if row['chosen'] else ' '} {row['name']:{width}}  {row['description']}" for row in rows)
    print_result(args, "\n".join(lines), rows)
    for message in dict.fromkeys(errors):
        print(message, file=sys.stderr)
    return ConfigError.exit_code if errors else 0


def _show(args: argparse.Namespace) -> int:
    profile = choose_profile(args.name, None, "", Path.cwd())
    keys = _as_typed(profile.tree.without("extends"))
    why = "" if args.name else f", used here since {profile.reason}"
    text = f"# {profile.name}, from {profile.path}{why}\n{_yaml(keys)}"
    return print_result(args, text, {"name": profile.name, "file": str(profile.path), "profile": keys})


def _as_typed(node: Node) -> Any:
    """A profile's values are read from their text, so `12:00:00` must not become 43200."""
    if isinstance(node, Map):
        return {str(key): _as_typed(item) for key, item in node.entries.items()}
    if isinstance(node, Seq):
        return [_as_typed(item) for item in node.items]
    is_plain = node.value is None or isinstance(node.value, bool) or str(node.value) == node.text
    return node.value if is_plain and node.text.lower() not in ("on", "off", "yes", "no") else node.text


def _yaml(keys: dict[str, Any]) -> str:
    return to_yaml(map_of(keys, Location(""))).rstrip("\n")


def _detect(args: argparse.Namespace) -> int:
    from expcompile.runs.folder import write_atomic
    from expcompile.schedulers.slurm.site_detection import detect_profile

    name, keys, notes = detect_profile()
    for note in notes:
        print(f"expcompile: note: {note}", file=sys.stderr)
    path = user_folder() / "sites" / f"{name}.yaml" if args.save else args.output
    if not path:
        return print_result(args, _yaml(keys), {"name": name, "profile": keys})
    if os.path.lexists(path) and not args.force:
        raise UsageError(f"{path} is there already; --force replaces it")
    write_atomic(path, _yaml(keys) + "\n")
    return print_result(args, str(path), {"name": name, "file": str(path), "profile": keys})
