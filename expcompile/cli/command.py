"""`expcompile command`"""

import argparse

from expcompile.cli.file_options import add_experiment, load_experiment


def configure(parser: argparse.ArgumentParser) -> None:
    add_experiment(parser)
    parser.add_argument("--hydra-config", metavar="PATH", help="the config to name; a word without `=` works too")


def run(args: argparse.Namespace) -> int:
    experiment = load_experiment(args, takes_config=True)
    print(experiment.command(args.hydra_config or args.config_path))
    return 0
