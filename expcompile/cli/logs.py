"""`expcompile logs`"""

from __future__ import annotations

import argparse
import sys

from expcompile.cli.progress import say
from expcompile.cli.run_options import add_run, named_run
from expcompile.errors import UsageError
from expcompile.runs import control
from expcompile.runs.logs import Choice, Follower, log_files
from expcompile.runs.status import status_of


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing until the run ends")
    parser.add_argument("--rank", type=int, help="only this rank")
    parser.add_argument("--node", help="only the ranks on this node")
    parser.add_argument("--point", help="a sweep's point, by its id or by KEY=VALUE words")
    parser.add_argument("--stage", help="a pipeline's stage")
    parser.add_argument("--worker", type=int, help="a stage's worker")


def run(args: argparse.Namespace) -> int:
    found, choice = named_run(args), Choice(args.point, args.stage, args.worker, args.rank, args.node)
    files, by_rank = log_files(found, choice), args.rank is not None or args.node
    out = sys.stdout.buffer
    # Ranks appear only once they start.
    follower = Follower(lambda: log_files(found, choice) if by_rank else files, out, out, bool(args.node or files[2:]))
    if args.follow:
        control.wait(found, follower.copy)
    follower.copy()
    if not follower.offsets:
        state = status_of(found).overall
        if by_rank and state.has_ended:
            raise UsageError(f"{found.id} has no log of that rank or node; it ran on {state.nodes or 'no node'}")
        say(f"no log{'' if state.has_ended else ' yet'}: {found.id} is {state.state}. {state.detail}".strip())
    return 0
