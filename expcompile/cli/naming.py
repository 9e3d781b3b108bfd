"""How the command line names a run: in its arguments, and in the commands that it suggests."""

from __future__ import annotations

import argparse
import os
import shlex

from expcompile.runs.finding import find_run
from expcompile.runs.folder import Run
from expcompile.runs.states import RunStatus


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", nargs="?", help="a run's folder, name or job id; by default the latest")
    add_output_dir(parser)


def add_output_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output-dir", metavar="DIR", help="where the runs are, if they were not started from here")


def named_run(args: argparse.Namespace) -> Run:
    return find_run(args.run, args.output_dir)


def reference(run: Run) -> str:
    """The shortest way to name the run from here, quoted to paste."""
    return shlex.quote(min(os.path.relpath(run.folder), run.folder, key=len))


def next_command(status: RunStatus) -> str:
    run, state = reference(status.run), status.overall
    if state.state == "TIMEOUT":
        return f"raise `slurm.time` or set `launch.requeue`, then `expcompile submit FILE --resume {run}`"
    if state.state != "FAILED" or state.detail.startswith("not started"):
        return f"expcompile retry {run}"
    rank = f" --rank {state.detail.split()[1]}" if state.detail.startswith("rank ") else ""
    failed = next((unit.folder.split("/") for unit in status.units if unit.state == "FAILED"), None)
    if failed and failed[-2] == "points":
        rank = f" --point {failed[-1]}"
    elif failed:
        rank = (
            f" --stage {failed[-1]}" if failed[-2] == "stages" else f" --stage {failed[-2]} --worker {failed[-1][7:]}"
        )
    return f"expcompile logs {run}{rank}, then expcompile retry {run}"
