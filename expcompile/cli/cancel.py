"""`expcompile cancel`"""

from __future__ import annotations

import argparse

from expcompile.cli.progress import say
from expcompile.cli.run_options import add_run, named_run
from expcompile.runs import control


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)


def run(args: argparse.Namespace) -> int:
    found = named_run(args)
    say(f"cancelled {found.id}" if control.cancel(found) else f"{found.id} had already ended")
    return 0
