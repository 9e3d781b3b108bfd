"""Following a run to its end, and reporting how it went."""

from __future__ import annotations

import argparse
import json
import signal
import sys

from expcompile.cli.next_steps import next_steps
from expcompile.errors import JobFailedError, PreflightError
from expcompile.runs import control
from expcompile.runs.folder import RunFolder
from expcompile.runs.logs import Choice, Follower, last_lines, log_files
from expcompile.runs.states import RunStatus
from expcompile.runs.status import status_of


def say(message: str) -> None:
    print(f"expcompile: {message}", file=sys.stderr)


def report_started(run: RunFolder, as_json: bool) -> int:
    ids = [job["id"] for job in run.attempt["jobs"]]
    if as_json:
        print(json.dumps({"run": run.id, "folder": run.folder, "jobs": ids, "pid": run.attempt.get("pid")}))
    else:
        print(f"Submitted batch job {', '.join(ids)}" if ids else f"Started process {run.attempt.get('pid')}")
        print(f"Run folder: {run.folder}")
    sys.stdout.flush()
    return 0


def report_end(status: RunStatus) -> int:
    state = status.overall
    if state.state == "COMPLETED":
        say(f"{status.run.id} COMPLETED")
        return 0
    if status.run.record["kind"] == "pipeline" and status.run.record["parts"][0]["mode"] != "whole":
        for unit in (unit for unit in status.units if unit.state not in ("COMPLETED", "CANCELLED")):
            lines = "".join(f"\n    {line}" for line in last_lines(unit.folder, 10).splitlines())
            say(f"{unit.label} {unit.state}; the end of its log, {unit.folder}/log.out:{lines}")
    say(f"{status.run.id} {state.state}: {state.detail}\n" + "\n".join(next_steps(status)))
    is_preflight = state.exit_status == PreflightError.exit_code and "preflight" in state.detail
    return PreflightError.exit_code if is_preflight else JobFailedError.exit_code


def follow(run: RunFolder, stdout_is_taken: bool = False) -> RunStatus:
    files = log_files(run, Choice())
    out = sys.stderr.buffer if stdout_is_taken else sys.stdout.buffer
    return control.wait(run, Follower(lambda: files, out, sys.stderr.buffer, headings=len(files) > 2).copy)


def add_waiting(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--wait", action="store_true", help="on Slurm, wait for the end; exit 0 only if it succeeded")
    parser.add_argument("--follow", action="store_true", help="the same, printing the log as it grows")


def report_queued(run: RunFolder, args: argparse.Namespace) -> int:
    report_started(run, args.json)
    if args.follow or args.wait:
        return report_end(follow(run, args.json) if args.follow else control.wait(run))
    return 0


class Interruption:
    """While a local run is ours, a signal to us ends the run. It is noted at once and acted on when we can."""

    def __init__(self) -> None:
        self.noted = False
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # respects nohup
                signal.signal(number, self._note)

    def _note(self, number: int, frame: object) -> None:
        self.noted = True


def attend(run: RunFolder, as_json: bool = False) -> int:
    """Streams a local run's output until it ends. Ctrl-C ends it, with everything that it started."""
    files, interruption = log_files(run, Choice()), Interruption()
    follower = Follower(lambda: files, sys.stderr.buffer if as_json else sys.stdout.buffer, sys.stderr.buffer)

    def each_time() -> None:
        if interruption.noted:
            interruption.noted = False
            control.cancel(run)
        follower.copy()

    try:
        status = control.wait(run, each_time)
    except OSError:  # our terminal or pipe is gone
        control.cancel(run)
        raise
    if as_json:
        print(json.dumps(status_of(run).as_json()))
    return report_end(status)
