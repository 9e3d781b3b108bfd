"""The error that ended a program, from the end of its log."""

import re
import signal
from itertools import takewhile
from typing import NamedTuple

_TRACEBACK = "Traceback (most recent call last):"
_HYDRA_HEADER = re.compile(r"(?m)^Error executing job with overrides: .*")
_HYDRA_FOOTER = "Set the environment variable HYDRA_FULL_ERROR=1"
_RANK_LABEL = re.compile(r"(?m)^(\[rank\d+\]: ?)+")  # PyTorch puts it before each line of a traceback
_WORKER = re.compile(r"Caught \w+ (in .* (?:process|thread|device).*)\.\nOriginal $")
_HANDLED = re.compile(r"Exception ignored .*\n$")  # such as a DataLoader's, while Python shuts down
_CPP_EXCEPTION = re.compile(r"terminate called after throwing an instance of '(.*)'\n\s*what\(\): +(.*)((?:\n.*){0,6})")
_FROM_SLURM = re.compile(r"(srun|slurmstepd\S*): |(\[[\dT:.+-]+\] )?error: \*\*\* ")
_FROM_US = re.compile(r"expcompile: (stopping the sweep|warning: (notify|stop_after):)|worker \d+: GPU \S+, PID \d+")
_FROM_BASH = re.compile(r"\S*rank\.sh: line \d+: ")
_CAUSED = "The above exception was the direct cause of the following exception:"
_NEXT_ENTRY = re.compile(r"\[?[EWI]\d{3,4} |\[[\dT:-]{10}|Exception raised from|\S+:\d+:\d+ \[\d+\] ")


class Error(NamedTuple):
    line: str = ""
    message: str = ""  # all its lines, and those of the errors that it was raised from
    frame: str = ""  # the last in the user's own code, with its source line
    is_last: bool = True  # the program did not go on after it


def ending(status: int) -> str:
    if status - 128 in signal.valid_signals() and status - 128 < signal.SIGRTMIN:
        return f"killed by {signal.Signals(status - 128).name}"
    return f"exit status {status}"


def own_lines(log: str, count: int) -> list[str]:
    """The last that the program wrote itself."""
    lines = (line.strip() for line in _RANK_LABEL.sub("", log).splitlines()[-count - 200 :])
    others = (_FROM_SLURM, _FROM_BASH, _FROM_US)
    return [line for line in lines if line and not any(other.match(line) for other in others)][-count:]


def last_words(log: str, status: int) -> str:
    return ": ".join([ending(status), *own_lines(log, 1)])


def exception(log: str, status: int) -> Error:
    log = _RANK_LABEL.sub("", log)
    if status == 128 + signal.SIGABRT and (thrown := _CPP_EXCEPTION.findall(log)):
        name, what, more = thrown[-1]
        return Error(f"{name}: {what}", f"{name}: {what}{more}")
    if status == 1:
        return Error(said, said) if (said := _hydra_error(log)) else last_raised(log)
    raised, said = last_raised(log), last_words(log, status)
    # An uncaught exception exits with 1. A program that went on and chose its own status may have handled this one.
    if raised.line and 1 < status < 128 and raised.line[:100] not in said:
        return raised._replace(line=f"{said} (after {raised.line})", is_last=False)
    return raised


def _hydra_error(log: str) -> str:
    """Hydra prints its own errors, such as those of `instantiate`, without a traceback."""
    before, found, after = log.rpartition(_HYDRA_FOOTER)
    *header, said = _HYDRA_HEADER.split(before.rstrip())
    said = said if header else said.rpartition("\n\n")[2]
    return " ".join(said.split()) if found and _TRACEBACK not in said + after else ""


def last_raised(log: str, within: int | None = None) -> Error:
    """The last traceback's exception, unless more than `within` lines follow it."""
    before, found, rest = _RANK_LABEL.sub("", log).rpartition(_TRACEBACK)
    while found and _HANDLED.search(before[-400:]):
        before, found, rest = before.rpartition(_TRACEBACK)
    prefix = before.rpartition("\n")[2].removesuffix("Original ")  # a launcher's label for each line
    lines = [line.removeprefix(prefix) for line in rest.splitlines()[1:]] if found else []
    at = next((number for number, line in enumerate(lines) if line.strip() and not line.startswith(" ")), None)
    if at is None or (within is not None and len(lines) - at - 1 > within):
        return Error()
    worker = _WORKER.search(before[-400:].replace(f"\n{prefix}", "\n"))
    message = [lines[at], *takewhile(lambda line: line and not _NEXT_ENTRY.match(line), lines[at + 1 : at + 6])]
    if _CAUSED in before[-200:]:
        message += own_lines(before.rpartition(_CAUSED)[0], 1)
    line = lines[at].strip() + (f" ({worker[1]})" if worker else "")
    return Error(line, "\n".join(message), _frame(lines[:at]), len(lines) - at <= 100)


def _frame(lines: list[str]) -> str:
    frames = re.findall(r'(?m)^  File ".*(?:\n    .*)?', "\n".join(lines))
    own = [frame for frame in frames if not re.search(r'-packages/|/lib/python3|/\.expcompile/|File "<', frame)]
    return str((own or frames or [""])[-1])
