"""`expcompile sbatch` and `expcompile script`"""

import argparse
import os
import sys
from collections.abc import Callable

from expcompile.api.files import write_derived
from expcompile.api.shell_file import is_shell_file
from expcompile.cli.file_options import add_experiment, load_experiment, load_shell_file


def configure(parser: argparse.ArgumentParser) -> None:
    is_local = parser.get_default("command") == "script"
    files = "script.sh, and a sweep's gpu_utility.sh" if is_local else "the script, or a sweep's scripts"
    add_experiment(parser)
    parser.add_argument("-o", "--output", metavar="DIR", help=f"write {files}, there")
    parser.add_argument("--no-preflight", action="store_true", help="leave the checks out of the script")
    if is_local:
        parser.add_argument("--serial", action="store_true", help="one point at a time, in the foreground")


def run(args: argparse.Namespace) -> int:
    script, files = _compiled(args)
    if not args.output:
        sys.stdout.write(script())
        return 0
    for name, text in files().items():
        write_derived(path := os.path.join(args.output, name), text, args.file, 0o777)
        print(path)
    return 0


def _compiled(args: argparse.Namespace) -> tuple[Callable[[], str], Callable[[], dict[str, str]]]:
    if args.command == "script" and is_shell_file(args.file):
        shell_file = load_shell_file(args)
        return shell_file.script, shell_file.script_files
    experiment = load_experiment(args, makes_job=True)
    experiment = experiment.without_checks() if args.no_preflight else experiment
    if args.command == "script":
        return experiment.script, experiment.script_files
    for problem in experiment.sbatch_warnings():
        print(problem, file=sys.stderr)
    return experiment.sbatch, experiment.sbatch_files
