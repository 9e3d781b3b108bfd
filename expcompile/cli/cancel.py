"""`expcompile cancel`"""

import argparse

from expcompile import find_run
from expcompile.cli.run_options import add_run
from expcompile.phrases import say

configure = add_run


def run(args: argparse.Namespace) -> int:
    found = find_run(args.run, args.output_dir)
    say(f"cancelled {found.id}" if found.cancel() else f"{found.id} had already ended")
    return 0
