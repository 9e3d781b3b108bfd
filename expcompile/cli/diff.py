"""`expcompile diff`"""

import argparse

from expcompile.cli.output import print_result
from expcompile.phrases import one_line


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs=2, metavar="RUN", help="a run's name, id or folder; or an experiment file")
    parser.add_argument("--output-dir", metavar="DIR", help="where to look for runs")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    from expcompile.api.differences import differences

    found = differences(args.runs[0], args.runs[1], args.output_dir)._asdict()
    lines = [] if any(found[part] for part in found if part != "not_compared") else ["no differences"]
    for title, own in found.items():
        lines += [f"{title.replace('_', ' ')}:", *(f"  {one_line(line)}".rstrip() for line in own)] if own else []
    return print_result(args, "\n".join(lines), found)
