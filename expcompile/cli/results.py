"""`expcompile results`"""

import argparse
import json
import os
import shlex
import sys

from expcompile import Run, UsageError, find_run, list_runs
from expcompile.api.results import read_results
from expcompile.api.run import is_run_folder
from expcompile.cli.run_options import add_output_dir
from expcompile.phrases import counted, one_line, say

_MOST_METRICS = 6  # in a terminal's table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", nargs="*", help="folders, names or job ids; by default the latest")
    add_output_dir(parser)
    for name, metavar, text in (
        ("metric", "NAME", "show this metric; the first one ranks"),
        ("over", "KEY", "average over this setting, such as seed"),
        ("file", "PATH", "read this file, folder or glob too"),
        ("pattern", "REGEX", "read the log's lines too; each named group is a metric"),
    ):
        parser.add_argument(f"--{name}", action="append", default=[], metavar=metavar, help=f"{text} (repeatable)")
    goals = parser.add_mutually_exclusive_group()
    for goal, text in (("min", "lowest"), ("max", "highest")):
        goals.add_argument(f"--{goal}", dest="goal", action="store_const", const=goal, help=f"the {text} value wins")
    parser.add_argument("--at", choices=("last", "best"), help="the step whose values count (last)")
    parser.add_argument("--best", action="store_true", help="print only the winner's overrides")
    formats = parser.add_mutually_exclusive_group()
    for name, text in (("csv", "CSV"), ("json", "JSON"), ("markdown", "a Markdown table"), ("latex", "a LaTeX table")):
        formats.add_argument(f"--{name}", dest="format", action="store_const", const=name, help=f"print {text}")
    parser.add_argument("--html", metavar="FILE", help="also write a page with curves and parameter plots")


def run(args: argparse.Namespace) -> int:
    if args.best and args.format not in (None, "json"):
        raise UsageError(f"--best prints overrides, so it does not go with --{args.format}")
    if args.html and not args.html.endswith((".html", ".htm")):  # or `--html RUN` would write over something
        raise UsageError(f"--html needs the page's file name, such as results.html, not `{args.html}`")
    results = read_results(
        *_chosen(args),
        metric=args.metric,
        goal=args.goal,
        at=args.at,
        over=args.over,
        files=args.file,
        pattern=args.pattern,
    )
    notes, hidden = list(results.notes), results.metrics[_MOST_METRICS:]
    if args.best:
        overrides = results.overrides()
        print(json.dumps(overrides) if args.format else shlex.join(overrides))
        notes += [] if overrides else [f"{results.best.run or results.runs[0]} wins, with its file as it was"]
    elif args.format:
        sys.stdout.write(getattr(results, f"to_{args.format}")())
    else:
        sys.stdout.write(results.to_text(None if args.metric else _MOST_METRICS))
        if hidden and not args.metric:
            notes.append(f"--metric shows {counted(len(hidden), 'more metric')}: {', '.join(hidden[:30])}")
    sys.stdout.flush()
    if args.html:
        results.write_html(args.html)
        notes.append(f"wrote {args.html}")
    for note in notes:
        say(one_line(note))
    return 0


def _chosen(args: argparse.Namespace) -> list[Run]:
    """A folder of runs, such as `outputs`, stands for all of them."""
    runs = []
    for text in args.runs or [""]:
        is_parent = os.path.isdir(text) and not is_run_folder(text)
        inside = list_runs(text, on_error=lambda error: say(f"warning: {error}")) if is_parent else []
        runs += inside or [find_run(text, args.output_dir)]
    return runs
