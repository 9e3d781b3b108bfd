"""`expcompile retry`"""

from __future__ import annotations

import argparse

from expcompile.cli.progress import add_waiting, attend, report_queued, say
from expcompile.cli.run_options import add_run, named_run
from expcompile.runs import control


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_waiting(parser)
    parser.add_argument("--detach", action="store_true", help="for a local run, return at once")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    found = named_run(args)
    attached = found.attempt["where"] == "local" and not args.detach
    if not control.retry(found, say, attached):
        say(f"{found.id} has nothing to retry")
        return 0
    if attached:
        return attend(found, args.json)
    return report_queued(found, args)
