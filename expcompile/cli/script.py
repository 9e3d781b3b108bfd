"""`expcompile sbatch` and `expcompile script`"""

import argparse
import os
import sys

from expcompile.cli.file_options import add_experiment, close_new_file, load_experiment, load_shell_file


def configure(parser: argparse.ArgumentParser) -> None:
    is_local = parser.get_default("command") == "script"
    files = "script.sh, and a sweep's gpu_utility.sh" if is_local else "the script, or a sweep's scripts"
    add_experiment(parser)
    parser.add_argument("-o", "--output", metavar="DIR", help=f"write {files}, there")
    parser.add_argument("--no-preflight", action="store_true", help="leave the checks out of the script")
    if is_local:
        parser.add_argument("--serial", action="store_true", help="one point at a time, in the foreground")


def run(args: argparse.Namespace) -> int:
    is_shell = is_local = args.command == "script"
    if is_local:
        from expcompile.api.shell_file import is_shell_file

        is_shell = is_shell_file(args.file)
    experiment = load_shell_file(args) if is_shell else load_experiment(args, makes_job=True)
    experiment = experiment.without_checks() if args.no_preflight else experiment
    for problem in () if is_local else experiment.sbatch_warnings():
        print(problem, file=sys.stderr)
    if not args.output:
        close_new_file(experiment)
        sys.stdout.write(experiment.script() if is_local else experiment.sbatch())
        return 0
    from expcompile.api.files import write_derived
    from expcompile.permissions import closed_for_plan

    mode = 0o777 & ~closed_for_plan(experiment.plan, args.output)
    for name, text in (experiment.script_files() if is_local else experiment.sbatch_files()).items():
        write_derived(path := os.path.join(args.output, name), text, args.file, mode)
        print(path)
    return 0
