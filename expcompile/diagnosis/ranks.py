"""What each process of a task said at its end: from its own log, or from its lines in a log that all share."""

import os
import re
import signal
from collections import defaultdict
from typing import NamedTuple

from expcompile.diagnosis.kinds import Kinds, Match
from expcompile.diagnosis.logs import tail
from expcompile.diagnosis.tracebacks import Error, ending, exception, last_raised, last_words, own_lines
from expcompile.files import list_folder, read_text

TERMINATED, KILLED, ABORTED = (128 + number for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGABRT))
_LABEL = re.compile(r"(?: *(\d+): )?(?:\[default\d+\]:)?(?:\[rank(\d+)\]: ?)?")  # srun's, torchrun's and PyTorch's
_TORCHRUN_ENTRY = re.compile(r"host +: (\S+)\n.*rank +: (\d+) .*\n.*exitcode +: (-?\d+)")
_SRUN_ENTRY = re.compile(r"srun: error: (\S+): task (\d+): (Segmentation fault|Killed|Out Of Memory|Bus error)")
_SRUN_STATUS = {"Segmentation fault": 139, "Killed": KILLED, "Out Of Memory": KILLED, "Bus error": 135}
_STEP_ERROR = re.compile(r"(?m)^slurmstepd\S*: error: .*")
_OPERATION = re.compile(r"OpType=(\w+)")


class Rank(NamedTuple):
    when: int  # it failed; compared first
    number: int | None  # None if the log is not known to be one rank's
    node: str
    status: int | None  # None if its script was killed with it
    file: str
    error: str  # the exception that it ended with, if any
    said: str  # that, or how else it ended
    match: Match
    waited_in: str  # the collective, if it timed out in one
    lines: tuple[str, ...]


def from_own_logs(folder: str, kinds: Kinds) -> list[Rank]:
    ranks = []
    for name in list_folder(f"{folder}/ranks"):
        if re.fullmatch(r"\d+\.node", name):
            stem = f"{folder}/ranks/{name[:-5]}"
            text, node = ((read_text(f"{stem}.{suffix}") or "").strip() for suffix in ("exit", "node"))
            rank = read_end(tail(f"{stem}.err"), int(text) if text.isdigit() else None, f"{stem}.err", kinds)
            try:
                when = os.stat(f"{stem}.err" if rank.error or rank.status is None else f"{stem}.exit").st_mtime_ns
            except OSError:
                when = 0
            ranks.append(rank._replace(when=when, number=int(name[:-5]), node=node or "?"))
    return sorted(ranks)


def from_shared_log(log: str, file: str, kinds: Kinds) -> list[Rank]:
    """For a launcher that the user started. Only ranks that failed are known, in the order of the log."""
    ends = {int(rank): (node, _SRUN_STATUS[how]) for node, rank, how in _SRUN_ENTRY.findall(log)}
    ends |= {int(n): (node, int(c) if int(c) >= 0 else 128 - int(c)) for node, n, c in _TORCHRUN_ENTRY.findall(log)}
    lines, began, last = defaultdict[int, list[str]](list), dict[int, int](), None
    for position, line in enumerate(log.splitlines()):
        label = _LABEL.match(line)
        assert label
        if number := label[2] or label[1]:
            last = int(number)
            if last not in began or line.endswith("(most recent call last):"):
                began[last] = position
        elif last is None or not line.startswith(("terminate called", "  what():", "nccl", "Last error", "NET/")):
            continue  # C++ labels only the first line of an error
        lines[last].append(line[label.end() :])
    ranks = []
    for number in lines.keys() | ends.keys():
        text = "\n".join(lines[number])
        node, status = ends.get(number, ("", ABORTED if "terminate called" in text else 1))
        if status == 1 and not last_raised(text).line:
            status = None  # type: ignore[assignment]
        rank = read_end(text, status, file, kinds)
        if rank.error or rank.waited_in or rank.status:
            ranks.append(rank._replace(when=began.get(number, -1) if rank.error else -1, number=number, node=node))
    return sorted(ranks)


def read_end(log: str, status: int | None, file: str, kinds: Kinds, is_rank: bool = True) -> Rank:
    is_stopped = is_rank and status in (None, TERMINATED, KILLED)
    if is_stopped:
        error = last_raised(log, within=10)  # a rank often hangs on its way out, until the launcher stops it
    else:
        error = exception(log, status) if status and (status < 128 or status == ABORTED) else Error()
    if error.line:
        said = f"{ending(KILLED)} (after {error.line})" if status == KILLED else error.line
    else:
        said = ending(status or 0) if is_rank and (status is None or status > 128) else last_words(log, status or 0)
    match = _kind_of(error, log, status, file, kinds)
    waits = [pattern for pattern in kinds["collective_timeout"].match if re.search(pattern, log)]
    operation = waits and _OPERATION.search(log)
    waited_in = "" if not waits else operation[1] if operation else "a collective"
    if waited_in and (warned := kinds.find("\n".join(_nccl_warnings(file)))) and kinds[warned.kind].group == "hardware":
        match = warned._replace(sure=False)
    lines = [*error.frame.splitlines(), error.message.partition("\n")[0]] if error.line else own_lines(log, 3)
    if match.line and not any(match.line in shown for shown in (said, ending(status or 0))):
        said = f"{said[:150]}: {match.line}"
        lines += [] if match.line in lines else [match.line]
    return Rank(0, None, "", status, file, error.line, said, match, waited_in, tuple(lines))


def _nccl_warnings(file: str) -> list[str]:
    """NCCL writes them to standard output."""
    return [line for line in own_lines(tail(f"{file[:-4]}.out"), 40) if "NCCL WARN" in line]


def _kind_of(error: Error, log: str, status: int | None, file: str, kinds: Kinds) -> Match:
    """The error that ended it decides. A warning, or an error that the program survived, proves nothing."""
    if not error.line:
        if status in (None, 0, TERMINATED, KILLED):
            return Match("killed" if status == KILLED else "unknown", False, "")
        assert status
        last = kinds.find("\n".join(own_lines(log, 3)))
        if last and (last.line not in own_lines(log, 1) or "arning" in last.line):
            last = last._replace(sure=False)
        by_signal = kinds.find(ending(status))
        if not last and (of_step := kinds.find("\n".join(_STEP_ERROR.findall(log)))):
            last = of_step._replace(sure=False)
        return last if last and last.sure else by_signal or last or Match("unknown", False, "")
    match = kinds.find(error.message) or Match("exception", True, "")
    if kinds[match.kind].vague:
        better = kinds.find("\n".join([*own_lines(log, 80), *_nccl_warnings(file)]))
        if better and not kinds[better.kind].vague and (better.sure or not match.sure):
            is_related = better.kind == "shared_memory" or "NCCL WARN" in better.line
            match = better if is_related else match
    return match if error.is_last else match._replace(sure=False)
