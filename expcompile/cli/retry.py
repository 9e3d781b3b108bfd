"""`expcompile retry`"""

import argparse

from expcompile import find_run
from expcompile.cli.progress import add_waiting, attend, report_queued
from expcompile.cli.run_options import add_run
from expcompile.phrases import say


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_waiting(parser)
    parser.add_argument("--detach", action="store_true", help="for a local run, return at once")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    found = find_run(args.run, args.output_dir)
    attached = found.cluster == "local" and not args.detach
    if not found.retry(attached=attached):
        say(f"{found.id} has nothing to retry")
        return 0
    if attached:
        return attend(found, args.json)
    return report_queued(found, args)
