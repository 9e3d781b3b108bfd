"""`expcompile logs`"""

import argparse
import sys

from expcompile import UsageError, find_run
from expcompile.cli.run_options import add_run
from expcompile.phrases import say


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing until the run ends")
    parser.add_argument("--rank", type=int, help="only this rank")
    parser.add_argument("--node", help="only the ranks on this node")
    parser.add_argument("--point", help="a sweep's point, by its id or by KEY=VALUE words")
    parser.add_argument("--stage", help="a pipeline's stage")
    parser.add_argument("--worker", type=int, help="a stage's worker")
    parser.add_argument("--rehearsal", action="store_true", help="the logs of its rehearsal")


def run(args: argparse.Namespace) -> int:
    found = find_run(args.run, args.output_dir)
    if args.rehearsal:
        if not found.rehearsal:
            raise UsageError(f"{found.id} has no rehearsal")
        found = found.rehearsal
    choice = {key: getattr(args, key) for key in ("point", "stage", "worker", "rank", "node")}
    copy = found.log_copier(err=sys.stdout, **choice)
    if args.follow:
        found.wait(each_time=copy)
    if not copy():
        state = found.status().overall
        if (args.rank is not None or args.node) and state.has_ended:
            raise UsageError(f"{found.id} has no log of that rank or node; it ran on {state.nodes or 'no node'}")
        say(f"no log{'' if state.has_ended else ' yet'}: {found.id} is {state.state}. {state.detail}".strip())
    return 0
