"""`expcompile run` and `expcompile submit`"""

from __future__ import annotations

import argparse
import os
import sys
import time
from typing import TYPE_CHECKING

from expcompile import UsageError, find_run, list_runs
from expcompile.cli.file_options import add_experiment, is_override, load_experiment, load_shell_file
from expcompile.cli.output import print_result
from expcompile.cli.progress import add_waiting, attend, report_queued, report_started
from expcompile.phrases import say

if TYPE_CHECKING:
    from expcompile import Experiment


def configure(parser: argparse.ArgumentParser) -> None:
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
    if parser.get_default("command") == "run":
        parser.add_argument("--detach", action="store_true", help="return at once; the run outlives the terminal")
        parser.add_argument("--serial", action="store_true", help="one point at a time, in the foreground")
    else:
        add_waiting(parser)
        parser.add_argument("--after", action="append", default=[], metavar="RUN", help="start once RUN has succeeded")
        parser.add_argument(
            "--rehearse", action=argparse.BooleanOptionalAction, help="queue a short copy, whose failure stops the job"
        )
        parser.add_argument("--no-live", action="store_true", help="do not ask the cluster whether the request fits")


def run(args: argparse.Namespace) -> int:
    from expcompile.api.shell_file import is_shell_file  # with --on, the compiler is not loaded here

    _settle_resume(args)
    before, is_local = time.time(), args.command == "run"
    attached = is_local and not args.detach
    if attached and sys.stderr.isatty():
        os.environ["EXPCOMPILE_REDRAW"] = "1"  # the script writes to its log, which we copy to a terminal
    is_shell = is_local and args.file and is_shell_file(args.file)
    experiment, cluster = load_shell_file(args) if is_shell else _load(args), "local" if is_local else "slurm"
    rehearse = None if is_local else args.rehearse
    if args.dry_run and is_shell:  # only running the loops would list the passes
        return print_result(args, script := experiment.script(), {"script": script})
    if args.dry_run:
        text, data, notes = experiment.dry_run(cluster, rehearse=rehearse)
        for note in notes:
            say(note)
        return print_result(args, text, data)
    for note in () if is_local else experiment.notes:
        say(note)
    after, live = ((), False) if is_local else (args.after, not args.no_live)
    preflight = not (args.no_preflight or is_shell)
    new_run = experiment.start(
        cluster, preflight=preflight, live=live, after=after, attached=attached, rehearse=rehearse
    )
    if new_run.started < before:
        return 0  # resumed, with nothing left to do
    if not attached:
        return report_started(new_run, args.json) if is_local else report_queued(new_run, args)
    say(f"run folder {new_run.reference}")
    return attend(new_run, args.json)


def _settle_resume(args: argparse.Namespace) -> None:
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


def _load(args: argparse.Namespace) -> Experiment:
    try:
        return load_experiment(args, placeholders=args.dry_run or args.no_preflight, makes_job=True)
    except UsageError as error:
        if not (args.dry_run and args.resume and args.file):
            raise
        args.resume, args.forget = False, []
        experiment = load_experiment(args)
        say(f"warning: --resume would fail now: {error}")
        return experiment
