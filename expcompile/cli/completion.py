"""`expcompile completion`"""

import argparse
import sys

from expcompile.bundled import TEMPLATES
from expcompile.cli import COMMANDS, parser_for

_SCRIPTS = {"bash": "bash.sh", "zsh": "zsh.zsh", "fish": "fish.fish"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=list(_SCRIPTS), help="the shell to print it for")
    parser.add_argument("--line", help=argparse.SUPPRESS)  # how the scripts ask for candidates


def run(args: argparse.Namespace) -> int:
    if args.line is None:
        sys.stdout.write((TEMPLATES / "completion" / _SCRIPTS[args.shell]).read_text(encoding="utf-8"))
        return 0
    from expcompile.advice.completion import complete

    for word, about in complete(args.line, COMMANDS, parser_for).items():
        print(word, about, sep="\t")
    return 0
