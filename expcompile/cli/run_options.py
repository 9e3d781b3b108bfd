"""The arguments that name a run."""

import argparse


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", nargs="?", help="a run's folder, name or job id; by default the latest")
    add_output_dir(parser)


def add_output_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output-dir", metavar="DIR", help="where the runs are, if they were not started from here")
