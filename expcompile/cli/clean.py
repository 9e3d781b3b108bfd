"""`expcompile clean`"""

import argparse
import os
import time
from collections.abc import Sequence

from expcompile import UsageError
from expcompile.api.clean import StoredFolder, plan_cleanup
from expcompile.api.usage import size
from expcompile.cli.ages import age, moment
from expcompile.cli.output import columns, print_result
from expcompile.cli.run_options import add_output_dir
from expcompile.phrases import counted, one_line, say

_HOW = "name runs, or give --older-than, --state, --keep-last or --orphans"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", nargs="*", help="choose these runs: folders, names or job ids")
    add_output_dir(parser)
    parser.add_argument(
        "--older-than", type=moment, metavar="AGE", help="choose runs that ended before: 30d, or a date"
    )
    parser.add_argument(
        "--state", action="append", default=[], metavar="STATES", help="choose runs in these, such as failed,cancelled"
    )
    parser.add_argument("--keep-last", type=int, metavar="N", help="choose all but the latest N runs of each name")
    parser.add_argument("--orphans", action="store_true", help="choose the code, output and environments of no run")
    parser.add_argument("--yes", action="store_true", help="delete what is chosen; without it, only list")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    states = [state.strip() for given in args.state for state in given.split(",")]
    has_choice = args.runs or states or args.orphans or args.older_than is not None or args.keep_last is not None
    options = {"before": args.older_than, "states": states, "keep_last": args.keep_last, "orphans": args.orphans}
    cleanup = plan_cleanup(args.runs, args.output_dir, **options)
    going = [folder for folder in cleanup.folders if folder.goes]
    if args.yes and not has_choice and not going:
        raise UsageError(f"nothing is chosen: {_HOW}")
    if args.yes:
        cleanup.delete()
    shown = [folder for folder in cleanup.folders if folder.goes or folder.kept_because or not has_choice]
    rows = [("FOLDER", "KIND", "STATE", "AGE", "SIZE", ""), *(_row(folder, args.yes) for folder in shown)]
    data = [folder._asdict() | {"deleted": folder.goes and args.yes} for folder in cleanup.folders]
    print_result(args, "\n".join(columns(rows)) if shown else "", data)
    if going:
        say(f"deleted {_total(going)}" if args.yes else f"nothing was deleted; --yes deletes {_total(going)}")
    else:
        say("there is nothing to delete" if has_choice else f"{_total(shown)}. To delete some, {_HOW}")
    is_refused = args.yes and args.runs and any(folder.kept_because and folder.kind == "run" for folder in shown)
    return 1 if is_refused else 0


def _row(folder: StoredFolder, is_deleted: bool) -> tuple[str, ...]:
    users = folder.needed_by
    fate = f"needed by {users[0]}" + f" and {len(users) - 1} more" * bool(users[1:]) if users else ""
    fate = (
        ("deleted" if is_deleted else "would go") if folder.goes else fate or "no run needs it" * (folder.kind != "run")
    )
    path = min(os.path.relpath(folder.path), folder.path, key=len)
    cells = path, folder.kind, folder.state or "-", age(time.time() - folder.changed), _size(folder.size)
    return tuple(map(one_line, (*cells, f"stays: {folder.kept_because}" if folder.kept_because else fate)))


def _size(count: int) -> str:
    return f"{count / 1024:.0f}K" if count < 1000 * 1024 else size(count / 2**20)


def _total(folders: Sequence[StoredFolder]) -> str:
    return f"{counted(len(folders), 'folder')}, {_size(sum(folder.size for folder in folders))}"
