"""`expcompile wait`"""

from __future__ import annotations

import argparse
import contextlib
import json
import time

from expcompile.cli.progress import report_end, say
from expcompile.cli.run_options import add_run, named_run
from expcompile.errors import JobFailedError, SlurmError, UsageError
from expcompile.runs import control
from expcompile.runs.states import UNKNOWN
from expcompile.schedulers.slurm.pending_jobs import run_once_started, unstarted_job

_PATIENCE = 5  # seconds; a run that is already there must not wait long for a silent controller


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="give up after this long")
    parser.add_argument("--json", action="store_true", help="print the final status as JSON")


def run(args: argparse.Namespace) -> int:
    started = time.monotonic()
    if job := _later_job(args):
        say(f"waiting for job {job}, which has no run folder yet")
    found = run_once_started(job, args.output_dir, args.timeout) if job else named_run(args)
    if isinstance(found, str):
        if args.json:
            print(json.dumps({"run": None, "job": job, "state": found}))
        return _gave_up(f"job {job}", found)
    left = None if args.timeout is None else max(0, args.timeout - (time.monotonic() - started))
    status = control.wait(found, timeout=left)
    if args.json:
        print(json.dumps(status.as_json()))
    if status.overall.has_ended:
        return report_end(status)
    return _gave_up(status.run.id, status.overall.state, status.overall.detail)


def _gave_up(what: str, state: str, detail: str = "") -> int:
    say(f"{what} is still {state}. {detail}".strip())
    return SlurmError.exit_code if state == UNKNOWN else JobFailedError.exit_code


def _later_job(args: argparse.Namespace) -> str | None:
    """A queued script may be a later run than any that has a folder."""
    since = 0.0
    with contextlib.suppress(UsageError):
        found = named_run(args)
        if args.run and args.run != found.record["name"]:
            return None  # a folder or a job id names one run for good
        since = found.attempt["started"]
    patience = _PATIENCE if args.timeout is None else min(_PATIENCE, max(1, args.timeout))
    return unstarted_job(args.run, since, args.output_dir, patience)
