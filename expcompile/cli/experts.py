"""Report which experts and ranks of a mixture-of-experts run were overloaded."""

import argparse
import json
import os
import sys
from pathlib import Path

import expcompile
from expcompile.errors import UsageError, missing_extra

PRINTED_WARNINGS = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="profiler rows: a JSON Lines, CSV or Parquet file, a folder, or a run's name or job id",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("expert-load"),
        metavar="DIR",
        help="where to write experts.html and experts.npz (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")


def run(args: argparse.Namespace) -> int:
    paths = [_locate(text) for text in args.inputs]
    try:
        from expcompile.experts import analysis, output, sources, summary

        profile = sources.read(paths)  # imports pyarrow if it meets Parquet
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        if missing not in ("numpy", "pandas", "pyarrow"):
            raise
        raise missing_extra("experts", missing) from None

    found = analysis.analyze_profile(profile)
    for note in found.notes[:PRINTED_WARNINGS]:
        print(note, file=sys.stderr)
    if len(found.notes) > PRINTED_WARNINGS:
        print(f"... and {len(found.notes) - PRINTED_WARNINGS} more; --json lists them all", file=sys.stderr)
    files = output.write(found, args.output) if found.instances else {}
    figures = summary.summarize(found)
    if not found.instances:
        print(summary.nothing_found(profile), file=sys.stderr if args.json else sys.stdout)
    if args.json:
        print(json.dumps({**figures, "files": {kind: str(path) for kind, path in files.items()}}, indent=2))
    elif found.instances:
        print(f"{summary.as_text(figures)}\n\nReport: {files['report']}\nArrays: {files['arrays']}")
    return 0


def _locate(text: str) -> Path:
    if os.path.exists(text):
        return Path(text)
    if os.sep in text or text.endswith((".jsonl", ".json", ".csv", ".tsv", ".parquet", ".gz")):
        raise UsageError(f"{text}: no such file or folder")
    try:
        return expcompile.find_run(text).path
    except UsageError as error:
        raise UsageError(f"`{text}` is not a file or a folder, so it was taken for a run.\n{error}") from None
