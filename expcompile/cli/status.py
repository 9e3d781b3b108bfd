"""`expcompile status`"""

import argparse
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from expcompile import ExpcompileError, HostUnreachableError, Run, SlurmError, Status, TaskStatus, find_run, list_runs
from expcompile.api.run import is_run_folder, status_of_all, status_on_hosts
from expcompile.cli.run_options import add_output_dir
from expcompile.phrases import say

_HEADINGS = {"sweep": "POINT", "pipeline": "STAGE"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", nargs="*", help="folders, names or job ids; by default all runs")
    add_output_dir(parser)
    parser.add_argument("--watch", action="store_true", help="redraw until every run has ended")
    parser.add_argument("--interval", type=float, default=5, metavar="SECONDS", help="between redraws (5)")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    while True:
        unreadable: list[ExpcompileError] = []
        on = getattr(args, "on", None)
        found, damaged = status_of_all([] if on else _chosen(args, unreadable.append))
        if not args.runs and (there := status_on_hosts(on, args.output_dir, on_error=unreadable.append)):
            found = sorted([*found, *there], key=lambda status: status.run.created)
        if args.json:
            print(json.dumps([status.as_json() for status in found], indent=None if args.watch else 2), flush=True)
        elif found:
            clear = "\x1b[H\x1b[2J" if args.watch and sys.stdout.isatty() else ""
            print(clear + "\n".join(_report(found, with_tasks=bool(args.runs) or len(found) == 1)), flush=True)
        elif not (on and unreadable):
            say(f"no runs on {on}" if on else "no runs were started from here; give a run's folder, or --output-dir")
        for error in (*unreadable, *damaged):
            say(f"warning: {error}")
        if not args.watch or all(status.has_ended for status in found):
            silent = any(status.state == "UNKNOWN" and status.run.cluster == "slurm" for status in found)
            silent |= any(isinstance(error, HostUnreachableError) for error in (*unreadable, *damaged))
            return SlurmError.exit_code if silent else 0
        time.sleep(max(0.1, args.interval))


def _chosen(args: argparse.Namespace, on_error: Callable[[ExpcompileError], None]) -> list[Run]:
    if not args.runs:
        return list_runs(args.output_dir, on_error=on_error)
    runs = []
    for text in args.runs:
        inside = [] if is_run_folder(text) else list_runs(text, on_error=on_error)
        runs += inside or [find_run(text, args.output_dir)]
    return runs


def _report(found: Sequence[Status], with_tasks: bool) -> Iterator[str]:
    yield from _table("RUN", [_row(status.run.id, status.overall, status.remarks) for status in found])
    for status in found if with_tasks else ():
        if status.rows:
            yield f"\n{status.run.id}:"
            rows = [_row(_task_name(task), task, task.remarks) for task in status.rows]
            yield from _table(_HEADINGS.get(status.run.kind, "TASK"), rows)
    for status in found:
        yield from status.notes(brief=not with_tasks)
    failed = [status for status in found if status.has_ended and status.state not in ("COMPLETED", "CANCELLED")]
    if failed:
        yield ""
    yield from (line for status in failed[-5:] for line in status.next_steps()[: None if with_tasks else 1])


def _task_name(task: TaskStatus) -> str:
    """A point's label has only its values, so its id goes in front."""
    parent, name = os.path.split(task.folder)
    is_point = os.path.basename(parent) == "points" and not task.label.startswith("points worker ")
    return f"{name}  {task.label}" if is_point else task.label


def _row(name: str, state: TaskStatus, remarks: str) -> tuple[str, ...]:
    job = state.job if state.job.count(",") < 3 else f"{state.job.partition(',')[0]},..."
    return name, state.state, state.elapsed_text or "-", job or "-", state.nodes or "-", remarks


def _table(first: str, rows: list[tuple[str, ...]]) -> Iterator[str]:
    rows = [(first, "STATE", "ELAPSED", "JOB", "NODES", "DETAIL"), *rows]
    layout = "  ".join(f"{{:{max(len(row[column]) for row in rows)}}}" for column in range(5)) + "  {}"
    # A log's last line may hold escapes that would drive the terminal.
    return (_CONTROL.sub("?", layout.format(*row)).rstrip() for row in rows)
