"""The arguments that name an experiment, shared by every command that compiles one."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from typing import TYPE_CHECKING

import expcompile
from expcompile import UsageError

if TYPE_CHECKING:
    from expcompile import Experiment

_STDOUT = "/proc/self/fd/1"
PRINT_VALUES = ("command", "env", "env-args", "explain", "hydra-config")


def add_experiment(parser: argparse.ArgumentParser, json_too: bool = False, resumes: bool = False) -> None:
    parser.add_argument(
        "file", metavar="FILE", nargs="?" if resumes else None, help="the experiment file; - for standard input"
    )
    parser.add_argument(
        "overrides", metavar="OVERRIDE", nargs="*", default=[], help="KEY=VALUE, for meta keys or content"
    )
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep overrides that have several values")
    parser.add_argument("--site", help="the site profile, by name or file")
    parser.add_argument("--templates", metavar="DIR", help="templates that replace or extend the bundled ones")
    parser.add_argument("--from", dest="from_stage", metavar="STAGE", help="start a pipeline at this stage")
    parser.add_argument("--only", dest="only_stage", metavar="STAGE", help="run only this stage")
    parser.add_argument("--force", action="store_true", help="run stages and points even if they are done")
    parser.add_argument("--skip-check", action="append", default=[], metavar="NAME", help="turn one check off")
    if json_too:
        parser.add_argument("--json", action="store_true", help="print JSON")


def is_override(word: str) -> bool:
    return "=" in word or word.startswith("~")


def load_experiment(
    args: argparse.Namespace, placeholders: bool = True, takes_config: bool = False, makes_job: bool = False
) -> Experiment:
    """Warnings go to stderr. `placeholders` is false for a command that goes on to refuse them."""
    others = [word for word in args.overrides if not is_override(word)]
    # Wrapper scripts pass HYDRA_CONFIG to every action; only `command` has a use for it.
    if others[1:] or (others and not takes_config and not others[0].endswith((".yaml", ".yml"))):
        raise UsageError(f"`{others[-1]}` is not an override; write KEY=VALUE")
    if others and not takes_config and makes_job:
        fix = "Give one experiment file, and change its values with KEY=VALUE."
        raise UsageError(f"`{others[0]}` is a second file, and would not be merged with {args.file}. {fix}")
    args.config_path = others[0] if others else None
    experiment = expcompile.load(
        args.file,
        [word for word in args.overrides if is_override(word)],
        args.site,
        templates=args.templates,
        multirun=args.multirun,
        from_stage=args.from_stage,
        only_stage=args.only_stage,
        force=args.force,
        serial=getattr(args, "serial", False),
        resume=getattr(args, "resume", False),
        forget=getattr(args, "forget", ()),
        skip_checks=args.skip_check,
    )
    if others and not takes_config:
        print(f"expcompile: warning: `{others[0]}` is ignored; only `command` takes a config's path", file=sys.stderr)
    left_out = set() if placeholders else set(experiment.placeholders)
    for problem in experiment.warnings:
        is_told_later = problem.code == "unknown-switch" and args.command in ("run", "submit")  # if it still holds
        if problem not in left_out and not is_told_later:
            print(problem, file=sys.stderr)
    if args.command in PRINT_VALUES:
        close_new_file(experiment)
    return experiment


def close_new_file(experiment: Experiment) -> None:
    """As after `> job.sh`."""
    if os.path.isfile(_STDOUT) and not os.path.getsize(_STDOUT):
        from expcompile.permissions import close, closed_for_plan

        with contextlib.suppress(OSError):
            close(_STDOUT, closed_for_plan(experiment.plan, os.path.dirname(os.path.realpath(_STDOUT))))


def load_shell_file(args: argparse.Namespace) -> Experiment:
    from expcompile.api.files import read_text
    from expcompile.api.shell_file import load_blocks

    if args.multirun or args.from_stage or args.only_stage:
        raise UsageError("-m, --from and --only are for experiment files; a shell file's loops are its sweep")
    for word in args.overrides:
        if not is_override(word):
            raise UsageError(f"`{word}` is not an override; write KEY=VALUE")
    overrides = [*args.overrides, *(["launch.local.serial=true"] if args.serial else [])]
    resume, forget = getattr(args, "resume", False), getattr(args, "forget", ())
    text = read_text(args.file)
    return load_blocks(text, args.file, overrides, args.site, args.templates, args.force, resume, forget)
