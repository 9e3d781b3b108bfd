"""`expcompile retry`"""

import argparse
import os
from typing import Any

from expcompile import find_run
from expcompile.cli.progress import add_waiting, attend, report_queued
from expcompile.cli.run_options import add_output_dir
from expcompile.phrases import say


class _RunOrOverride(argparse.Action):
    def __call__(self, parser: Any, args: argparse.Namespace, word: Any, option: str | None = None) -> None:
        if word and "=" in word and not os.path.exists(word):
            args.overrides = [word]
        else:
            args.run = word


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run", metavar="RUN", nargs="?", action=_RunOrOverride, help="as for `logs`; by default the latest"
    )
    parser.add_argument(
        "overrides",
        metavar="slurm.KEY=VALUE",
        nargs="*",
        action="extend",
        default=[],
        help="ask Slurm for this instead",
    )
    add_output_dir(parser)
    add_waiting(parser)
    parser.add_argument("--detach", action="store_true", help="for a local run, return at once")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    found = find_run(args.run, args.output_dir)
    attached = found.cluster == "local" and not args.detach
    if not found.retry(*args.overrides, attached=attached):
        say(f"{found.id} has nothing to retry")
        return 0
    if attached:
        return attend(found, args.json)
    return report_queued(found, args)
