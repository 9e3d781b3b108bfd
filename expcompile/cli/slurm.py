"""`expcompile slurm`"""

from __future__ import annotations

import argparse

from expcompile.cli.file_options import add_experiment, load_experiment, print_result
from expcompile.script.previews import assignments


def configure(parser: argparse.ArgumentParser) -> None:
    add_experiment(parser, json_too=True)


def run(args: argparse.Namespace) -> int:
    values = load_experiment(args).slurm()
    return print_result(args, assignments(values), values)
