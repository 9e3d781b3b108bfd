"""`expcompile rerun`"""

import argparse

from expcompile import find_run
from expcompile.cli.progress import add_waiting, attend, report_queued, report_started
from expcompile.phrases import say


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's name, id or folder")
    parser.add_argument("overrides", nargs="*", metavar="OVERRIDE", help="laid over the run's own")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep overrides that have several values")
    add_waiting(parser)
    parser.add_argument("--detach", action="store_true", help="for a local run, return at once")
    parser.add_argument("--output-dir", metavar="DIR", help="where to look for runs")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    from expcompile.api.rerun import again

    old = find_run(args.run, args.output_dir)
    experiment, notes = again(old, args.overrides, args.multirun)
    for note in notes:
        say(note)
    attached = old.cluster == "local" and not args.detach
    new = experiment.start(old.cluster, attached=attached)
    if not attached:
        return report_started(new, args.json) if old.cluster == "local" else report_queued(new, args)
    say(f"run folder {new.reference}")
    return attend(new, args.json)
