"""`expcompile wait`"""

from __future__ import annotations

import argparse
import json

from expcompile.cli.naming import add_run, named_run
from expcompile.cli.watching import report_end, say
from expcompile.errors import JobFailedError, SlurmError
from expcompile.runs import control
from expcompile.runs.states import UNKNOWN


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="give up after this long")
    parser.add_argument("--json", action="store_true", help="print the final status as JSON")


def run(args: argparse.Namespace) -> int:
    status = control.wait(named_run(args), timeout=args.timeout)
    if args.json:
        print(json.dumps(status.as_json()))
    if status.overall.has_ended:
        return report_end(status)
    say(f"{status.run.id} is still {status.overall.state}. {status.overall.detail}".strip())
    return SlurmError.exit_code if status.overall.state == UNKNOWN else JobFailedError.exit_code
