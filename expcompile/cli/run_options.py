"""How the command line names a run: in its arguments, and in the commands that it suggests."""

from __future__ import annotations

import argparse
import os

from expcompile.phrases import path_to_paste
from expcompile.runs.folder import RunFolder
from expcompile.runs.lookup import find_run


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", nargs="?", help="a run's folder, name or job id; by default the latest")
    add_output_dir(parser)


def add_output_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output-dir", metavar="DIR", help="where the runs are, if they were not started from here")


def named_run(args: argparse.Namespace) -> RunFolder:
    return find_run(args.run, args.output_dir)


def reference(run: RunFolder) -> str:
    """The shortest way to name the run from here, quoted to paste."""
    return path_to_paste(min(os.path.relpath(run.folder), run.folder, key=len))
