"""`expcompile wait`"""

import argparse
import json
import time

from expcompile.api.run import await_run
from expcompile.cli.progress import report_end
from expcompile.cli.run_options import add_run
from expcompile.errors import JobFailedError, NotStartedError, SlurmError
from expcompile.phrases import say


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="give up after this long")
    parser.add_argument("--json", action="store_true", help="print the final status as JSON")


def run(args: argparse.Namespace) -> int:
    started = time.monotonic()
    try:
        found = await_run(args.run, args.output_dir, args.timeout)
    except NotStartedError as error:
        if args.json:
            print(json.dumps({"run": None, "job": error.job, "state": error.state}))
        return _gave_up(f"job {error.job}", error.state)
    left = None if args.timeout is None else max(0, args.timeout - (time.monotonic() - started))
    status = found.wait(left)
    if args.json:
        print(json.dumps(status.as_json()))
    if status.has_ended:
        return report_end(status)
    return _gave_up(status.run.id, status.state, status.overall.detail)


def _gave_up(what: str, state: str, detail: str = "") -> int:
    say(f"{what} is still {state}. {detail}".strip())
    return SlurmError.exit_code if state == "UNKNOWN" else JobFailedError.exit_code
