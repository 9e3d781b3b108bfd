"""The error that ended a program, from the end of its log."""

import re
import signal

_TRACEBACK = "Traceback (most recent call last):"
_HYDRA_HEADER = re.compile(r"(?m)^Error executing job with overrides: .*")
_HYDRA_FOOTER = "Set the environment variable HYDRA_FULL_ERROR=1"
_RANK_LABEL = re.compile(r"(?m)^\[rank\d+\]: ?")  # PyTorch puts it before each line of a traceback
_WORKER = re.compile(r"Caught \w+ (in .* (?:process|thread|device).*)\.\nOriginal $")
_HANDLED = re.compile(r"Exception ignored .*\n$")  # such as a DataLoader's, while Python shuts down
_CPP_EXCEPTION = re.compile(r"terminate called after throwing an instance of '(.*)'\n\s*what\(\): +(.*)")
_FROM_SLURM = re.compile(r"(srun|slurmstepd\S*): |(\[[\dT:.+-]+\] )?error: \*\*\* ")


def ending(status: int) -> str:
    if status - 128 in signal.valid_signals() and status - 128 < signal.SIGRTMIN:
        return f"killed by {signal.Signals(status - 128).name}"
    return f"exit status {status}"


def last_words(log: str, status: int) -> str:
    lines = (line.strip() for line in reversed(log.splitlines()) if not _FROM_SLURM.match(line))
    return ": ".join(filter(None, (ending(status), next(filter(None, lines), "")[:200])))


def exception(log: str, status: int) -> str:
    log = _RANK_LABEL.sub("", log)
    if status == 128 + signal.SIGABRT and (thrown := _CPP_EXCEPTION.findall(log)):
        return ": ".join(thrown[-1])[:300]
    if status == 1:
        return _hydra_error(log) or last_raised(log)
    raised, said = last_raised(log), last_words(log, status)
    # An uncaught exception exits with 1. A program that went on and chose its own status may have handled this one.
    went_on = raised and 1 < status < 128 and raised[:100] not in said
    return f"{said} (after {raised})" if went_on else raised


def _hydra_error(log: str) -> str:
    """Hydra prints its own errors, such as those of `instantiate`, without a traceback."""
    before, found, after = log.rpartition(_HYDRA_FOOTER)
    *header, said = _HYDRA_HEADER.split(before.rstrip())
    said = said if header else said.rpartition("\n\n")[2]
    return " ".join(said.split())[:300] if found and _TRACEBACK not in said + after else ""


def last_raised(log: str, within: int | None = None) -> str:
    """The last traceback's exception, unless more than `within` lines follow it."""
    before, found, rest = _RANK_LABEL.sub("", log).rpartition(_TRACEBACK)
    while found and _HANDLED.search(before[-400:]):
        before, found, rest = before.rpartition(_TRACEBACK)
    prefix = before.rpartition("\n")[2].removesuffix("Original ")  # a launcher's label for each line
    lines = [line.removeprefix(prefix) for line in rest.splitlines()[1:]] if found else []
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.startswith(" "):
            worker = _WORKER.search(before[-400:].replace(f"\n{prefix}", "\n"))
            is_last = within is None or len(lines) - number <= within
            return line.strip()[:300] + (f" ({worker[1]})" if worker else "") if is_last else ""
    return ""
