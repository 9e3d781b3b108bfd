"""`expcompile why`"""

import argparse
import json

from expcompile import find_run
from expcompile.cli.run_options import add_run


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--json", action="store_true", help="print JSON: an object for each cause")


def run(args: argparse.Namespace) -> int:
    found = find_run(args.run, args.output_dir)
    print(json.dumps(found.failures(), indent=2) if args.json else found.why())
    return 0
