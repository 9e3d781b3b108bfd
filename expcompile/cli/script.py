"""`expcompile script`"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable

from expcompile.cli.file_options import add_experiment, load_experiment, write_files
from expcompile.cli.shell_file import is_shell_file, load_shell_file


def configure(parser: argparse.ArgumentParser) -> None:
    add_experiment(parser)
    parser.add_argument("-o", "--output", metavar="DIR", help="write script.sh, and a sweep's gpu_utility.sh, there")
    parser.add_argument("--no-preflight", action="store_true", help="leave the checks out of the script")
    parser.add_argument("--serial", action="store_true", help="one point at a time, in the foreground")


def run(args: argparse.Namespace) -> int:
    script: Callable[[], str]
    if is_shell_file(args.file):
        sweep = load_shell_file(args)
        script, files = sweep.script, sweep.script_files
    else:
        experiment = load_experiment(args, makes_job=True)
        experiment = experiment.without_checks() if args.no_preflight else experiment
        script, files = experiment.script, experiment.script_files
    if args.output:
        return write_files(args.output, files(), args.file)
    sys.stdout.write(script())
    return 0
