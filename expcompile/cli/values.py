"""`expcompile name`, `env`, `env-args`, `data-files` and `slurm`: each prints one thing, as text or as JSON."""

import argparse
from collections.abc import Callable

from expcompile import Experiment
from expcompile.cli.file_options import add_experiment, load_experiment
from expcompile.cli.output import print_result

_VALUES: dict[str, Callable[[Experiment], tuple[str, object]]] = {
    "name": lambda experiment: (experiment.name, experiment.name),
    "env": lambda experiment: (experiment.env_exports(), experiment.env(secrets=False)),
    "env-args": lambda experiment: (experiment.env_args(), experiment.env_set_up()),
    "data-files": lambda experiment: ("\n".join(paths := experiment.data_files()), paths),
    "slurm": lambda experiment: (experiment.slurm_lines(), experiment.slurm()),
}


def configure(parser: argparse.ArgumentParser) -> None:
    add_experiment(parser, json_too=True)


def run(args: argparse.Namespace) -> int:
    return print_result(args, *_VALUES[args.command](load_experiment(args)))
