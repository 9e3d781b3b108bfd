"""`expcompile data-files`"""

from __future__ import annotations

import argparse

from expcompile.cli.file_options import add_experiment, load_experiment, print_result


def configure(parser: argparse.ArgumentParser) -> None:
    add_experiment(parser, json_too=True)


def run(args: argparse.Namespace) -> int:
    paths = load_experiment(args).data_files()
    return print_result(args, "\n".join(paths), paths)
