"""`expcompile run`"""

from __future__ import annotations

import argparse
import os
import sys
import time

from expcompile.api.shell_file import is_shell_file
from expcompile.cli.file_options import load_shell_file
from expcompile.cli.output import print_result
from expcompile.cli.progress import attend, report_started
from expcompile.cli.submit_options import add_launch, dry_run, load_for_launch, settle_resume
from expcompile.phrases import say


def configure(parser: argparse.ArgumentParser) -> None:
    add_launch(parser)
    parser.add_argument("--detach", action="store_true", help="return at once; the run outlives the terminal")
    parser.add_argument("--serial", action="store_true", help="one point at a time, in the foreground")


def run(args: argparse.Namespace) -> int:
    settle_resume(args)
    before, attached = time.time(), not args.detach
    if attached and sys.stderr.isatty():
        os.environ["EXPCOMPILE_REDRAW"] = "1"  # the script writes to its log, which we copy to a terminal
    if args.file and is_shell_file(args.file):
        sweep = load_shell_file(args)
        if args.dry_run:  # only running the loops would list the passes
            return print_result(args, sweep.script(), {"script": sweep.script()})
        new_run = sweep.start(args.resume, args.force, attached, args.forget)
    else:
        experiment = load_for_launch(args)
        if args.dry_run:
            return dry_run(experiment, args, "local")
        new_run = experiment.start("local", preflight=not args.no_preflight, attached=attached)
    if new_run.started < before:
        return 0  # resumed, with nothing left to do
    if args.detach:
        return report_started(new_run, args.json)
    say(f"run folder {new_run.reference}")
    return attend(new_run, args.json)
