"""`expcompile import`"""

import argparse
import json
import os
import sys

from expcompile import UsageError
from expcompile.api.files import STDIN, read_text, write_derived
from expcompile.importing import import_script


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="SCRIPT", help="the sbatch script, which is never run; - for standard input")
    parser.add_argument("-o", "--output", metavar="FILE", help="write the experiment file there")
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")
    parser.add_argument("--json", action="store_true", help="print the file and the problems as JSON")


def run(args: argparse.Namespace) -> int:
    name = STDIN if args.file == "-" else args.file
    text = read_text(args.file)
    if args.output and os.path.lexists(args.output):
        if os.path.realpath(args.output) == os.path.realpath(args.file):
            raise UsageError(f"{args.output} is the script itself; name another file")
        if not args.force:
            raise UsageError(f"{args.output} exists; name another file, or pass --force to replace it")
    imported = import_script(text, name, args.output)
    if args.output:
        write_derived(args.output, imported.yaml, args.file)
    if args.json:
        print(json.dumps({"yaml": imported.yaml, "problems": [p.as_json() for p in imported.problems]}, indent=2))
    else:
        print(f"{args.output}\n" if args.output else imported.yaml, end="")
        for problem in imported.problems:
            print(problem, file=sys.stderr)
    return 2 if any(problem.severity == "error" for problem in imported.problems) else 0
