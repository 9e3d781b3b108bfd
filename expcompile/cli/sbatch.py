"""`expcompile sbatch`"""

from __future__ import annotations

import argparse
import os
import sys

from expcompile.cli.file_options import add_experiment, load_experiment, write_files
from expcompile.errors import warning


def configure(parser: argparse.ArgumentParser) -> None:
    add_experiment(parser)
    parser.add_argument("-o", "--output", metavar="DIR", help="write the script, or a sweep's scripts, there")
    parser.add_argument("--no-preflight", action="store_true", help="leave the checks out of the script")


def run(args: argparse.Namespace) -> int:
    experiment = load_experiment(args, makes_job=True)
    experiment = experiment.without_checks() if args.no_preflight else experiment
    whole = experiment.plan.config
    for option in ("output", "error"):
        folder = os.path.dirname(str(experiment.plan.launch_plans[0].directives.get(option, "")))
        if folder and "%" not in folder and not os.path.isdir(folder):
            fix = "Create it first: Slurm fails a job whose log it cannot open, and leaves no message."
            print(
                warning("log-folder", f"the folder {folder} is missing", whole.at(f"slurm.{option}"), fix),
                file=sys.stderr,
            )
    if experiment.kind == "pipeline":
        from expcompile.plan.pipeline.allocation import ignored_in_one_allocation

        for problem in ignored_in_one_allocation(experiment.plan):
            print(problem, file=sys.stderr)
    if args.output:
        return write_files(args.output, experiment.sbatch_files(), args.file)
    sys.stdout.write(experiment.sbatch())
    return 0
