"""`expcompile env-args`"""

from __future__ import annotations

import argparse

from expcompile.cli.file_options import add_experiment, load_experiment, print_result
from expcompile.yaml.words import shown


def configure(parser: argparse.ArgumentParser) -> None:
    add_experiment(parser, json_too=True)


def run(args: argparse.Namespace) -> int:
    experiment = load_experiment(args)
    env = experiment.plan.config.settings.env
    data = {"conda_env": shown(env.conda_env) if env.conda_env else None, "modules": env.modules}
    return print_result(args, experiment.env_args(), data)
