"""`expcompile name`"""

from __future__ import annotations

import argparse

from expcompile.cli.file_options import add_experiment, load_experiment, print_result


def configure(parser: argparse.ArgumentParser) -> None:
    add_experiment(parser, json_too=True)


def run(args: argparse.Namespace) -> int:
    name = load_experiment(args).name
    return print_result(args, name, name)
