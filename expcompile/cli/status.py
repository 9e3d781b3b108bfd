"""`expcompile status`"""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence

from expcompile.cli.next_steps import next_steps
from expcompile.cli.progress import say
from expcompile.cli.run_options import add_output_dir
from expcompile.errors import SlurmError
from expcompile.runs.code_versions import different_code, output_left_behind
from expcompile.runs.folder import RECORD, DamagedRunError, RunFolder
from expcompile.runs.lookup import find_run, list_runs
from expcompile.runs.states import UNKNOWN, RunStatus, State
from expcompile.runs.status import statuses

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", nargs="*", help="folders, names or job ids; by default all runs")
    add_output_dir(parser)
    parser.add_argument("--watch", action="store_true", help="redraw until every run has ended")
    parser.add_argument("--interval", type=float, default=5, metavar="SECONDS", help="between redraws (5)")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    while True:
        runs, unreadable = _chosen(args)
        found, damaged = statuses(runs)
        if args.json:
            print(json.dumps([status.as_json() for status in found], indent=None if args.watch else 2), flush=True)
        elif found:
            clear = "\x1b[H\x1b[2J" if args.watch and sys.stdout.isatty() else ""
            print(clear + "\n".join(_report(found, with_units=bool(args.runs) or len(found) == 1)), flush=True)
        else:
            say("no runs were started from here; give a run's folder, or --output-dir")
        for error in (*unreadable, *damaged):
            say(f"warning: {error}")
        if not args.watch or all(status.overall.has_ended for status in found):
            silent = any(s.overall.state == UNKNOWN and s.run.attempt["where"] == "slurm" for s in found)
            return SlurmError.exit_code if silent else 0
        time.sleep(max(0.1, args.interval))


def _chosen(args: argparse.Namespace) -> tuple[list[RunFolder], list[DamagedRunError]]:
    if not args.runs:
        return list_runs(args.output_dir)
    runs, damaged = [], []
    for text in args.runs:
        inside, broken = list_runs(text) if not os.path.exists(f"{text}/{RECORD}") else ([], [])
        runs += inside or [find_run(text, args.output_dir)]
        damaged += broken
    return runs, damaged


def _report(found: Sequence[RunStatus], with_units: bool) -> Iterator[str]:
    rows = [_row(status.run.id, status.overall, status.remarks) for status in found]
    yield from _table("RUN", rows)
    for status in found if with_units else ():
        if status.units:
            yield f"\n{status.run.id}:"
            is_sweep = status.run.record["kind"] == "sweep"
            names = [f"{os.path.basename(u.folder)}  {u.label}" if is_sweep else u.label for u in status.units]
            rows = [_row(name, unit, unit.remarks) for name, unit in zip(names, status.units, strict=True)]
            yield from _table("POINT" if is_sweep else "STAGE", rows)
    for status in found:
        yield from different_code(status.run)
        yield from output_left_behind(status.run) if with_units and status.overall.has_ended else ()
    failed = [s for s in found if s.overall.has_ended and s.overall.state not in ("COMPLETED", "CANCELLED")]
    if failed:
        yield ""
    yield from (line for status in failed[-5:] for line in next_steps(status)[: None if with_units else 1])


def _row(name: str, state: State, remarks: str) -> tuple[str, ...]:
    job = state.job if state.job.count(",") < 3 else f"{state.job.partition(',')[0]},..."
    return name, state.state, state.elapsed_text or "-", job or "-", state.nodes or "-", remarks


def _table(first: str, rows: list[tuple[str, ...]]) -> Iterator[str]:
    rows = [(first, "STATE", "ELAPSED", "JOB", "NODES", "DETAIL"), *rows]
    layout = "  ".join(f"{{:{max(len(row[column]) for row in rows)}}}" for column in range(5)) + "  {}"
    # A log's last line may hold escapes that would drive the terminal.
    return (_CONTROL.sub("?", layout.format(*row)).rstrip() for row in rows)
