"""The command line. Each command is a module with `configure(parser)` and `run(args)`, imported when called."""

import argparse
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from expcompile import __version__
from expcompile.errors import ConfigError, ExpcompileError, UsageError, did_you_mean

COMMANDS = {
    "run": "run the experiment on this machine",
    "submit": "send the experiment to Slurm and return",
    "sbatch": "print a self-contained script for Slurm",
    "script": "print a self-contained script for a machine without Slurm",
    "command": "print the launch command",
    "env": "print the export lines",
    "env-args": "print the conda environment (- for none) and the modules",
    "data-files": "print the paths that preflight checks",
    "preflight": "run the job's start-up checks on this machine",
    "slurm": "print the Slurm request as KEY=value lines",
    "name": "print the experiment's name",
    "hydra-config": "print the content without the meta keys",
    "shell": "open a shell in the job's environment, here or on a node",
    "check": "report every problem in one or more files",
    "explain": "show each setting and where it came from",
    "init": "write a starter file, or copy out a demo",
    "schema": "print the JSON Schema of experiment files",
    "import": "turn an sbatch script into an experiment file",
    "site": "list, show or detect site profiles, or probe the compute nodes",
    "status": "show the state of runs",
    "logs": "print a run's logs",
    "stacks": "show where a running job's ranks are, without stopping it",
    "why": "say why a run failed, and what to do",
    "results": "compare the metrics of points and runs",
    "wait": "wait for a run; exit 0 only if it succeeded",
    "cancel": "end a run",
    "retry": "rerun what failed or never ran, ignoring edits to the file",
    "rerun": "start a new run from an earlier one's own config and code",
    "diff": "show what differs between two runs, or a run and a file",
    "pull": "bring a run's logs and small results from its host",
    "usage": "show what runs asked for beside what they used",
    "clean": "list run folders and code copies; delete the chosen ones with --yes",
    "ui": "open the web page",
    "experts": "report expert load from profiler rows",
    "completion": "print shell completion for bash, zsh or fish",
}
_MODULES = {"import": "import_script", "sbatch": "script", "run": "start", "submit": "start"}
_MODULES |= dict.fromkeys(("name", "env", "env-args", "data-files", "slurm"), "values")
_WITHOUT_HOST = ("init", "schema", "import", "experts", "completion", "shell")


def parser_for(command: str) -> argparse.ArgumentParser:
    module = importlib.import_module(f"expcompile.cli.{_MODULES.get(command, command.replace('-', '_'))}")
    parser = argparse.ArgumentParser(f"expcompile {command}", description=COMMANDS[command], allow_abbrev=False)
    parser.set_defaults(command=command, handler=module.run)
    module.configure(parser)
    if command not in _WITHOUT_HOST:
        _add_host(parser)
    return parser


def _add_host(parser: argparse.ArgumentParser) -> None:
    actions = {action.dest: action for action in parser._actions}
    if subcommands := next((action.choices for action in actions.values() if isinstance(action.choices, dict)), None):
        for subcommand in subcommands.values():
            _add_host(subcommand)
    parser.add_argument("--on", metavar="HOST", default=argparse.SUPPRESS, help="do it on this host of your ssh config")
    if "file" in actions or "files" in actions:
        parser.add_argument("--send", action="append", default=[], metavar="PATH", help="with --on, send this too")


def _usage() -> str:
    listing = "\n".join(f"  {name:14}{summary}" for name, summary in COMMANDS.items())
    return f"usage: expcompile COMMAND FILE [OVERRIDES...]\n\n{listing}\n\n`expcompile COMMAND --help` says more."


def _has_hosts() -> bool:
    from expcompile.api.hosts import project_with_hosts

    return bool(project_with_hosts())


def _dispatch(words: list[str]) -> int:
    if not words or words[0] in ("-h", "--help", "help"):
        print(_usage(), file=sys.stdout if words else sys.stderr)
        return 0 if words else 2
    if words[0] == "--version":
        print(f"expcompile {__version__}")
        return 0
    if words[0] not in COMMANDS and words[1:] and words[1] in COMMANDS:
        words = [words[1], words[0], *words[2:]]
    if words[0] not in COMMANDS:
        word = words[1] if words[1:] and os.path.isfile(words[0]) else words[0]
        raise UsageError(f"unknown command `{word}`. {did_you_mean(word, COMMANDS, '`expcompile --help` lists them.')}")
    parser = parser_for(words[0])
    args, after_options = parser.parse_known_args(words[1:])
    if after_options:
        has_subcommands = any(action.nargs == argparse.PARSER for action in parser._actions)
        args = (parser.parse_args if has_subcommands else parser.parse_intermixed_args)(words[1:])
    status, given = None, {name for name, value in vars(args).items() if value or name in ("on", "run", "runs")}
    if given & {"on", "send"} or (given & {"run", "runs", "resume", "after"} and _has_hosts()):
        from expcompile.cli.on_host import route

        status = route(parser, args, words)
    status = int(args.handler(args)) if status is None else status
    sys.stdout.flush()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # scripts are UTF-8 whatever the locale
            stream.reconfigure(encoding="utf-8", errors="surrogateescape" if stream is sys.stdout else "replace")
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except Exception as error:
        if os.environ.get("EXPCOMPILE_FULL_ERROR") == "1":
            raise
        if isinstance(error, ConfigError):
            message = str(error)
        elif isinstance(error, ExpcompileError | OSError):
            message = f"expcompile: error: {error}"
        else:
            message = f"expcompile: internal error: {error!r}\nEXPCOMPILE_FULL_ERROR=1 shows where; please report it."
        print(message, file=sys.stderr)
        return error.exit_code if isinstance(error, ExpcompileError) else 2


def run_and_exit() -> NoReturn:
    """The `expcompile` program."""
    gc.set_threshold(100_000)  # a compile makes little garbage, and looking for it took a tenth of the time
    status = main()
    gc.freeze()  # nor need Python look for any as it exits
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # a closed pipe or a full disk, which `main` has dealt with; Python would report it again
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)
