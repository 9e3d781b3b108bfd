"""`expcompile stacks`"""

import argparse

from expcompile import find_run
from expcompile.cli.run_options import add_run


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--task", metavar="NAME", help="one point, stage or worker, by its folder's name")


def run(args: argparse.Namespace) -> int:
    print(find_run(args.run, args.output_dir).stacks(args.task), end="")
    return 0
