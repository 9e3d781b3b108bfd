"""`expcompile site`"""

import argparse
import os
import sys

from expcompile import ConfigError, UsageError
from expcompile.api.sites import detect_site, list_sites, show_site
from expcompile.cli.output import print_result
from expcompile.files import write_atomic
from expcompile.phrases import say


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
    probe = actions.add_parser("probe", help="look at a compute node with one tiny job, and store what it finds")
    probe.add_argument(
        "overrides", metavar="OVERRIDE", nargs="*", help="what the job needs, such as slurm.account=NAME"
    )
    probe.add_argument("-p", "--partition", help="by default the one that a job would get")
    probe.add_argument("--site", help="the site profile, by name or file")
    probe.add_argument(
        "--address", metavar="URL", help="what to ask for, to test the internet; by default the profile's"
    )
    for action in (listing, show, detect, probe):
        action.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    return {"list": _list, "show": _show, "detect": _detect, "probe": _probe}[args.action](args)


def _list(args: argparse.Namespace) -> int:
    rows, errors = list_sites()
    width = max((len(row["name"]) for row in rows), default=0)
    lines = (f"{'*' if row['chosen'] else ' '} {row['name']:{width}}  {row['description']}" for row in rows)
    print_result(args, "\n".join(lines), rows)
    for message in errors:
        print(message, file=sys.stderr)
    return ConfigError.exit_code if errors else 0


def _show(args: argparse.Namespace) -> int:
    site = show_site(args.name)
    heading = ", ".join([f"# {site.name}, from {site.path}", *site.notes])
    data = {"name": site.name, "file": str(site.path), "profile": site.keys}
    return print_result(args, f"{heading}\n{site.yaml}", data)


def _detect(args: argparse.Namespace) -> int:
    site = detect_site()
    for note in site.notes:
        say(f"note: {note}")
    path = site.path if args.save else args.output
    if not path:
        return print_result(args, site.yaml, {"name": site.name, "profile": site.keys})
    if os.path.lexists(path) and not args.force:
        raise UsageError(f"{path} is there already; --force replaces it")
    write_atomic(path, site.yaml + "\n")
    return print_result(args, str(path), {"name": site.name, "file": str(path), "profile": site.keys})


def _probe(args: argparse.Namespace) -> int:
    from expcompile.api.probe import probe_nodes

    found = probe_nodes(args.partition, args.overrides, args.site, args.address)
    say(f"stored in {found.path}")
    return print_result(args, found.text.rstrip(), {"node": found.node, "file": str(found.path), "nodes": found.facts})
