"""`expcompile schema`"""

import argparse
import json

from expcompile.advice.schema import schema, site_schema


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--profile", action="store_true", help="print the schema of site profiles instead")


def run(args: argparse.Namespace) -> int:
    print(json.dumps(site_schema() if args.profile else schema(), indent=2))
    return 0
