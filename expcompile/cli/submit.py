"""`expcompile submit`"""

from __future__ import annotations

import argparse
import time

from expcompile.cli.progress import add_waiting, report_queued
from expcompile.cli.submit_options import add_launch, dry_run, load_for_launch, settle_resume
from expcompile.phrases import say


def configure(parser: argparse.ArgumentParser) -> None:
    add_launch(parser)
    add_waiting(parser)
    parser.add_argument("--after", action="append", default=[], metavar="RUN", help="start once RUN has succeeded")
    parser.add_argument("--no-live", action="store_true", help="do not hold the request against the cluster first")


def run(args: argparse.Namespace) -> int:
    settle_resume(args)
    experiment = load_for_launch(args)
    if args.dry_run:
        return dry_run(experiment, args, "slurm")
    for note in experiment.notes:
        say(note)
    before = time.time()
    checks = {"preflight": not args.no_preflight, "live": not args.no_live}
    new_run = experiment.start("slurm", after=args.after, **checks)
    if new_run.started < before:
        return 0  # resumed, with nothing left to do
    return report_queued(new_run, args)
