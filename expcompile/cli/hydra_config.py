"""`expcompile hydra-config`"""

import argparse
import sys

from expcompile.cli.file_options import add_experiment, load_experiment
from expcompile.phrases import say


def configure(parser: argparse.ArgumentParser) -> None:
    add_experiment(parser)
    parser.add_argument("--compose", action="store_true", help="print what a Hydra app will get")
    parser.add_argument("--resolve", action="store_true", help="also resolve what can be resolved outside the app")


def run(args: argparse.Namespace) -> int:
    experiment = load_experiment(args)
    sys.stdout.write(experiment.hydra_config(compose=args.compose, resolve=args.resolve))
    if experiment.hydra_overrides and not (args.compose or args.resolve):
        say("a Hydra app gets overrides on its command line; --compose shows them all")
    return 0
