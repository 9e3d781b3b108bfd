"""`expcompile shell`"""

import argparse

from expcompile import UsageError
from expcompile.api.shell import open_shell
from expcompile.cli.file_options import add_experiment, load_experiment


def configure(parser: argparse.ArgumentParser) -> None:
    add_experiment(parser)
    parser.add_argument("--alloc", action="store_true", help="on one node of the cluster, for 30 minutes")
    parser.add_argument("--stage", help="a pipeline's stage; by default the first")


def run(args: argparse.Namespace) -> int:
    if args.file == "-":
        raise UsageError("the shell reads standard input, so the experiment must be a file")
    return open_shell(load_experiment(args, makes_job=True), args.alloc, args.stage)
