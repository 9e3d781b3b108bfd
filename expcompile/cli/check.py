"""`expcompile check`"""

import argparse
import json
import os
import sys

from expcompile.advice.check import is_experiment, known_codes, report
from expcompile.cli.file_options import is_override
from expcompile.errors import ConfigError, Problem, SlurmError, UsageError
from expcompile.phrases import counted


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", metavar="FILE", nargs="+", help="experiment files, - for standard input, and KEY=VALUE overrides"
    )
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep overrides that have several values")
    parser.add_argument("--site", help="the site profile, by name or file")
    parser.add_argument("--app", action="store_true", help="also make a dry start of the program; runs its code")
    parser.add_argument("--live", action="store_true", help="also ask the cluster whether the request fits")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    parser.add_argument(
        "--ignore",
        "--skip-check",
        action="append",
        default=[],
        metavar="CODES",
        help="leave out these codes, separated by commas",
    )
    parser.add_argument(
        "--experiments-only",
        action="store_true",
        help="skip files with no top-level launch, slurm, nccl, expcompile or train_args",
    )
    parser.add_argument("--json", action="store_true", help="print the problems as a JSON list")


def run(args: argparse.Namespace) -> int:
    ignored = known_codes(",".join(args.ignore))
    overrides = [word for word in args.files if is_override(word) and not os.path.isfile(word)]
    files = [word for word in dict.fromkeys(args.files) if word not in overrides]
    if not files:
        raise UsageError("name at least one file to check")
    files = [file for file in files if not args.experiments_only or is_experiment(file)]
    found: list[tuple[str, Problem]] = []
    statuses = set()
    for file in files:
        result = report(file, overrides, args.site, app=args.app, live=args.live, multirun=args.multirun)
        for problem in (problem for problem in result.problems if problem.code not in ignored):
            found.append((file, problem))
            if problem.severity == "error" or args.strict:
                statuses.add(SlurmError.exit_code if result.refused else ConfigError.exit_code)
            if not args.json:
                print(_shown(problem, file if len(files) > 1 else None), flush=True)
        for note in dict.fromkeys(result.notes):
            print(f"{file}: note: {note}", file=sys.stderr)
    if args.json:
        print(json.dumps([{**problem.as_json(), "checked": file} for file, problem in found], indent=2))
    else:
        print(_summary([problem for _, problem in found], len(files)), file=sys.stderr)
    return min(statuses, default=0)


def _shown(problem: Problem, among_several: str | None) -> str:
    is_elsewhere = among_several and problem.at and problem.at.file != among_several
    context = f"In {among_several}:\n" if is_elsewhere else ""
    return f"{context}{problem.named()}\n"


def _summary(problems: list[Problem], files: int) -> str:
    errors = sum(problem.severity == "error" for problem in problems)
    counts = {"error": errors, "warning": len(problems) - errors}
    found = " and ".join(counted(n, noun) for noun, n in counts.items() if n)
    return f"{found or 'No problems'} in {counted(files, 'file')}."
