"""A command for another machine: one with `--on`, or one that names a run which lives there.

Its words go to the host as they are, so a new command or option needs nothing here. The arguments `file`, `files`,
`run`, `runs`, `resume`, `after`, `output` and `html` say what it needs, which runs it means and what it writes.
"""

import argparse
import contextlib
import os
import stat
import sys

from expcompile import HostUnreachableError, Run, UsageError, find_run
from expcompile.api import remote
from expcompile.cli.file_options import PRINT_VALUES
from expcompile.cli.progress import report_end, report_started
from expcompile.phrases import say

_RUN_HERE = ("status", "logs", "wait", "pull", "ui")  # these outlast a link that drops, or show several hosts
_OF_THE_LATEST = ("results",)  # when their `runs` are empty
_OF_ALL_HERE = ("usage", "clean")  # likewise
_STARTS = ("submit", "run", "retry", "rerun")
_OF_THE_FILE = "\0"  # stands for the run that `FILE --resume` means, which no word names


def route(parser: argparse.ArgumentParser, args: argparse.Namespace, words: list[str]) -> int | None:
    """None if the command is to run here."""
    on, send = getattr(args, "on", None), getattr(args, "send", [])
    hosts = [] if on is None else remote.host_names(on)
    runs = _runs_meant(args, on)
    homes = list(dict.fromkeys(run.host or "" for run in runs.values()))
    if args.command in _RUN_HERE:
        _prepare(args, runs, [*filter(None, homes)] or hosts)
        return None
    if len(homes) > 1:
        raise UsageError(f"these runs are on different machines: {', '.join(run.id for run in runs.values())}")
    if not (hosts := [*filter(None, homes)] or hosts):
        if send:
            raise UsageError("--send needs --on")
        if args.command in _OF_ALL_HERE and not (args.runs or args.output_dir):
            for host in remote.host_names():
                say(f"the runs on {host} are not included; for those, add --on {host}")
        return None
    words = _for_the_host(parser, args, words, runs)
    given = os.fsdecode(sys.stdin.buffer.read()) if "-" in words else ""
    if args.command in _STARTS and not getattr(args, "dry_run", False):
        return _start(args, words, given, send, hosts[0] if len(hosts) == 1 else _choose(args, words, given, send))
    statuses, needs_project = [], not {"run", "runs"} & vars(args).keys()
    outputs = [path for name in ("output", "html") if (path := getattr(args, name, None))]
    if args.command in ("sbatch", "script", *PRINT_VALUES) and not outputs:
        _close_new_file()
    for host in hosts:
        try:
            if hosts[1:]:
                say(f"on {host}:")
            statuses.append(remote.run_command(host, words, given, send if needs_project else None, False, outputs)[0])
        except HostUnreachableError as error:
            say(f"error: {error}")
            statuses.append(error.exit_code)
    return next(filter(None, statuses), 0)


def _close_new_file() -> None:
    """As after `> job.sh`. Neither machine alone can tell whether the text holds something private."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG((facts := os.fstat(out := sys.stdout.fileno())).st_mode) and not facts.st_size:
            os.fchmod(out, facts.st_mode & 0o700)


def _runs_meant(args: argparse.Namespace, on: str | None) -> dict[str, Run]:
    """By the word that names each; by "" if the command means the latest."""
    names = [*getattr(args, "runs", ()), *getattr(args, "after", ())]
    if "run" in args or (args.command in _OF_THE_LATEST and not names):
        names.append(getattr(args, "run", None) or "")
    resume, file = getattr(args, "resume", False), getattr(args, "file", None)
    if isinstance(resume, str) and "=" not in resume:
        names.append(resume)
    elif resume and (file is None or "=" in file):
        names.append("")
    found: dict[str, Run | None] = {}
    if resume and not (on or resume in names or "" in names):  # the host then chooses among its runs of the file
        typed = [word.partition("=") for word in (*args.overrides, str(resume))]
        renamed = [name for key, _, name in typed if key.lstrip("+") in ("name", "expcompile.name")]
        with contextlib.suppress(UsageError):
            found[_OF_THE_FILE] = find_run(renamed[-1]) if renamed else remote.latest_of_file(str(file))
    for name in names:
        if on:
            found[name] = remote.find(name, on, getattr(args, "output_dir", None))
        elif not getattr(args, "output_dir", None):
            with contextlib.suppress(UsageError):  # the command itself says what is wrong
                found[name] = find_run(name)
    return {name: run for name, run in found.items() if run}


def _prepare(args: argparse.Namespace, runs: dict[str, Run], hosts: list[str]) -> None:
    """The command was typed, so this is the time to ask for a code."""
    for host in hosts:
        try:
            remote.log_in(host)
        except HostUnreachableError:
            if args.command not in ("status", "wait") and not getattr(args, "follow", False):
                raise
    if any(run.host for run in runs.values()):
        args.on = args.output_dir = None
        if "run" in args:
            args.run = runs[args.run or ""].id
        else:
            args.runs = [runs[name].id if name in runs and runs[name].host else name for name in args.runs]


def _for_the_host(
    parser: argparse.ArgumentParser, args: argparse.Namespace, words: list[str], runs: dict[str, Run]
) -> list[str]:
    """Without what this machine sees to, and with each run named by its folder there."""
    own = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for option in ("--on", "--send"):
        own.add_argument(option)
    for option in ("--wait", "--follow", "--detach") if args.command in _STARTS else ():
        own.add_argument(option, action="store_true")
    command, *rest = own.parse_known_args(words)[1]
    of_runs = ("--resume", "--after")
    valued = {name for action in parser._actions if action.nargs != 0 for name in action.option_strings} - {*of_runs}
    result = [command, *["--detach"] * ("detach" in args)]
    result += [runs[""].folder] if "" in runs and "file" not in args else []
    for before, word in zip(["", *rest], rest, strict=False):
        option, _, value = word.partition("=")
        if word == "--resume" and "" in runs:
            word = f"--resume={runs[''].folder}"
        elif option in of_runs and value and value in runs:
            word = f"{option}={runs[value].folder}"
        elif word and word in runs and before not in valued and (before in of_runs or "file" not in args):
            word = runs[word].folder
        result.append(word)
    return result


def _choose(args: argparse.Namespace, words: list[str], given: str, send: list[str]) -> str:
    if args.command != "submit" or args.resume:
        raise UsageError("only a new job for Slurm can choose among hosts; name one")
    options = ("overrides", "site", "templates", "multirun", "from_stage", "only_stage", "force")
    load = {"source": args.file, "text": given or None, **{name: getattr(args, name) for name in options}}
    return remote.choose_host(args.on, words, given, send, not args.no_preflight, **load, skip_checks=args.skip_check)


def _start(args: argparse.Namespace, words: list[str], given: str, send: list[str], host: str) -> int:
    """The host returns at once. Waiting is done from here, where it outlasts the link."""
    status, run = remote.run_command(host, words, given, send, starts=True)
    if status or not run:
        return status or 0
    if status is None:
        report_started(run, args.json)
    say(f"the run is {run.reference}")
    if getattr(args, "follow", False):
        return report_end(run.wait(each_time=run.log_copier(sys.stderr if args.json else None)))
    return report_end(run.wait()) if getattr(args, "wait", False) else 0
