"""The shell files that `run` and `script` take in place of an experiment file."""

from __future__ import annotations

import argparse
import os
import re
from typing import TYPE_CHECKING

from expcompile.cli.file_options import is_override
from expcompile.errors import UsageError
from expcompile.yaml.files import read_bytes, read_text

if TYPE_CHECKING:
    from expcompile.shell_sweep.sweep import ShellSweep


def is_shell_file(path: str) -> bool:
    if path.endswith((".sh", ".bash")):
        return True
    if path.endswith((".yaml", ".yml", ".json")) or not os.path.isfile(path):
        return False
    return bool(re.search(rb"(?m)^\s*#{5}\s*main\b", read_bytes(path)))


def load_shell_file(args: argparse.Namespace) -> ShellSweep:
    from expcompile.shell_sweep.sweep import ShellSweep

    if args.multirun or args.from_stage or args.only_stage:
        raise UsageError("-m, --from and --only are for experiment files; a shell file's loops are its sweep")
    for word in args.overrides:
        if not is_override(word):
            raise UsageError(f"`{word}` is not an override; write KEY=VALUE")
    overrides = [*args.overrides, *(["launch.local.serial=true"] if args.serial else [])]
    return ShellSweep(read_text(args.file), args.file, overrides, args.site, args.templates)
