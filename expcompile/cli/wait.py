"""`expcompile wait`"""

from __future__ import annotations

import argparse
import json
import time

from expcompile.cli.naming import add_run, named_run
from expcompile.cli.watching import report_end, say
from expcompile.errors import JobFailedError, SlurmError
from expcompile.runs import control
from expcompile.runs.folder import Run
from expcompile.runs.states import UNKNOWN
from expcompile.runs.unstarted import run_once_started, unstarted_job


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="give up after this long")
    parser.add_argument("--json", action="store_true", help="print the final status as JSON")


def run(args: argparse.Namespace) -> int:
    started = time.monotonic()
    found = _awaited(args)
    left = None if args.timeout is None else max(0, args.timeout - (time.monotonic() - started))
    status = control.wait(found, timeout=left)
    if args.json:
        print(json.dumps(status.as_json()))
    if status.overall.has_ended:
        return report_end(status)
    say(f"{status.run.id} is still {status.overall.state}. {status.overall.detail}".strip())
    return SlurmError.exit_code if status.overall.state == UNKNOWN else JobFailedError.exit_code


def _awaited(args: argparse.Namespace) -> Run:
    """A queued script of this name is a later run than any that has a folder."""
    name = args.run or named_run(args).record["name"]
    if job := "/" not in name and unstarted_job(name, args.output_dir):
        say(f"waiting for job {job}, which has no run folder yet")
        return run_once_started(job, args.output_dir, args.timeout)
    return named_run(args)
