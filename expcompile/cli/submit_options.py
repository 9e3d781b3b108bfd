"""What `run` and `submit` have in common."""

from __future__ import annotations

import argparse
import os

from expcompile import Experiment, UsageError, find_run, list_runs
from expcompile.cli.file_options import add_experiment, is_override, load_experiment
from expcompile.cli.output import print_result
from expcompile.phrases import say


def add_launch(parser: argparse.ArgumentParser) -> None:
    add_experiment(parser, json_too=True, resumes=True)
    parser.add_argument("--dry-run", action="store_true", help="print what would run, and create nothing")
    parser.add_argument("--no-preflight", action="store_true", help="skip every check, here and in the job")
    parser.add_argument(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        metavar="RUN",
        help="go on with an earlier run, by default the latest of this name; it keeps its overrides, site and points",
    )
    parser.add_argument(
        "--forget",
        action="append",
        default=[],
        metavar="KEY",
        help="with --resume, leave out the run's override of KEY",
    )


def settle_resume(args: argparse.Namespace) -> None:
    """argparse takes an override that follows a bare `--resume` for the run's name, and the first one for FILE."""

    def is_no_path(word: object) -> bool:
        return isinstance(word, str) and is_override(word) and not os.path.exists(word)

    if args.resume and is_no_path(args.file):
        args.file, args.overrides = None, [args.file, *args.overrides]
    if is_no_path(args.resume) and not any(args.resume in (run.id, run.name) for run in list_runs()):
        args.overrides, args.resume = [*args.overrides, args.resume], True
    if args.file is None and args.resume:
        run = find_run(None if args.resume is True else args.resume)
        args.resume = run.folder
        args.file = run.source if run.is_shell_sweep else None


def load_for_launch(args: argparse.Namespace) -> Experiment:
    try:
        return load_experiment(args, placeholders=args.dry_run or args.no_preflight, makes_job=True)
    except UsageError as error:
        if not (args.dry_run and args.resume and args.file):
            raise
        args.resume, args.forget = False, []
        experiment = load_experiment(args)
        say(f"warning: --resume would fail now: {error}")
        return experiment


def dry_run(experiment: Experiment, args: argparse.Namespace, cluster: str) -> int:
    text, data, notes = experiment.dry_run(cluster)
    for note in notes:
        say(note)
    return print_result(args, text, data)
