"""`expcompile pull`"""

import argparse
import os

from expcompile import find_run
from expcompile.cli.run_options import add_run
from expcompile.phrases import say


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--checkpoints", action="store_true", help="also bring checkpoints, and files above 20 MiB")


def run(args: argparse.Namespace) -> int:
    found = find_run(args.run, args.output_dir)
    if not found.host:
        say(f"{found.id} is on this machine already")
    print(os.path.relpath(found.pull(checkpoints=args.checkpoints)))
    return 0
