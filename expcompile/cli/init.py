"""`expcompile init`"""

import argparse
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from expcompile.advice.demos import demo_files, demos
from expcompile.advice.starter import starter
from expcompile.errors import UsageError
from expcompile.files import write_atomic
from expcompile.phrases import path_to_paste


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        metavar="PATH",
        nargs="?",
        help="the file to write (experiment.yaml), or - to print it; with --demo, the folder (this one)",
    )
    parser.add_argument("--script", metavar="FILE", help="the program; by default the likeliest in this project")
    parser.add_argument("--demo", metavar="NAME", help="copy out this demo, with its program and data")
    parser.add_argument("--list", action="store_true", help="list the demos")
    parser.add_argument("--force", action="store_true", help="replace files that are already there")


def run(args: argparse.Namespace) -> int:
    if args.list:
        print("\n".join(f"{name:16}{description}" for name, description in demos().items()))
        return 0
    if args.demo and (args.script or args.path == "-"):
        raise UsageError("--demo copies files into a folder; it goes with neither --script nor -")
    if args.demo:
        return _write({Path(args.path or ".", name): data for name, data in demo_files(args.demo).items()}, args.force)
    if args.script and not os.path.isfile(args.script):
        raise UsageError(f"there is no file {args.script}")
    file = Path("." if args.path in (None, "-") else args.path)
    if file.is_dir() or (args.path or "").endswith("/"):
        file /= "experiment.yaml"
    script = Path(os.path.abspath(args.script)) if args.script else None
    text = starter(Path.cwd(), Path(os.path.abspath(file)), script)
    if args.path == "-":
        sys.stdout.write(text)
        return 0
    return _write({file: text.encode(errors="replace")}, args.force)


def _write(files: Mapping[Path, bytes], force: bool) -> int:
    """Nothing is written if any file is in the way. The first is the experiment."""
    for path, data in files.items():
        if os.path.lexists(path) and not force and not (path.is_file() and path.read_bytes() == data):
            raise UsageError(f"{path} is already there. Name another place, or replace it with --force.")
    for path, data in files.items():
        write_atomic(os.path.abspath(path), data)
        print(path)
    print(f"Next: expcompile check {path_to_paste(str(next(iter(files))))}", file=sys.stderr)
    return 0
