"""`expcompile preflight`"""

import argparse

from expcompile.cli.file_options import add_experiment, load_experiment
from expcompile.cli.output import print_result
from expcompile.errors import PreflightError


def configure(parser: argparse.ArgumentParser) -> None:
    add_experiment(parser, json_too=True)


def run(args: argparse.Namespace) -> int:
    experiment = load_experiment(args, placeholders=False)
    if not args.json:
        experiment.raise_for_preflight()
        return print_result(args, "preflight passed", None)
    problems = experiment.preflight()
    print_result(args, "", [problem.as_json() for problem in problems])
    return PreflightError.exit_code if any(problem.severity == "error" for problem in problems) else 0
