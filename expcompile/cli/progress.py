"""Following a run to its end, and reporting how it went."""

import argparse
import json
import signal
import sys

from expcompile import JobFailedError, PreflightError, Run, Status
from expcompile.phrases import say


def report_started(run: Run, as_json: bool) -> int:
    if as_json:
        print(json.dumps({"run": run.id, "folder": run.folder, "jobs": run.job_ids, "pid": run.pid}))
    else:
        print(f"Submitted batch job {', '.join(run.job_ids)}" if run.job_ids else f"Started process {run.pid}")
        print(f"Run folder: {run.folder}")
    sys.stdout.flush()
    return 0


def report_end(status: Status) -> int:
    state = status.overall
    if state.state == "COMPLETED":
        say(f"{status.run.id} COMPLETED")
        return 0
    for log_end in status.log_ends():
        say(log_end)
    say(f"{status.run.id} {state.state}: {state.detail}\n" + "\n".join(status.next_steps()))
    is_preflight = state.exit_status == PreflightError.exit_code and "preflight" in state.detail
    return PreflightError.exit_code if is_preflight else JobFailedError.exit_code


def add_waiting(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--wait", action="store_true", help="on Slurm, wait for the end; exit 0 only if it succeeded")
    parser.add_argument("--follow", action="store_true", help="the same, printing the log as it grows")


def report_queued(run: Run, args: argparse.Namespace) -> int:
    report_started(run, args.json)
    if args.follow:
        return report_end(run.wait(each_time=run.log_copier(sys.stderr if args.json else None)))
    return report_end(run.wait()) if args.wait else 0


def attend(run: Run, as_json: bool) -> int:
    """Prints a local run's output until it ends. Ctrl-C ends the run, with everything that it started."""
    copy_logs, received = run.log_copier(sys.stderr if as_json else None), []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # respects nohup
            signal.signal(number, lambda number, frame: received.append(number))

    def each_time() -> None:
        if received:
            received.clear()
            run.cancel()
        copy_logs()

    try:
        status = run.wait(each_time=each_time)
    except OSError:  # our terminal or pipe is gone
        run.cancel()
        raise
    if as_json:
        print(json.dumps(status.as_json()))
    return report_end(status)
