"""Why a run failed, in one line, from its logs."""

import os
import re
import signal
import time
from typing import NamedTuple

from expcompile.files import list_folder, read_text
from expcompile.phrases import counted
from expcompile.runs.folder import StatusFile
from expcompile.runs.tracebacks import ending, exception, last_raised, last_words

TAIL_BYTES = 32 * 1024
BY_STATE = {
    "TIMEOUT": "time limit",
    "OUT_OF_MEMORY": "out of memory",
    "NODE_FAIL": "node failure",
    "BOOT_FAIL": "node failure",
    "PREEMPTED": "preempted",
    "DEADLINE": "deadline passed",
    "CANCELLED": "cancelled",
}
_SLURM_NOTICE = re.compile(r"\*\*\* (JOB|STEP) \S+ ON \S+ CANCELLED AT ([\dT:-]{19})\S*(?: DUE TO ([A-Z ]+))?")
_NOTICE_STATES = {
    "TIME LIMIT": "TIMEOUT",
    "NODE FAILURE": "NODE_FAIL",
    "PREEMPTION": "PREEMPTED",
    "JOB REQUEUE": "REQUEUED",
}
_OUT_OF_MEMORY = re.compile(r"Detected \d+ oom[-_]kill|Exceeded (job|step) memory limit|: Out Of Memory")
# What the other ranks raise once one has gone. `has_stopped_for_warning` in requeue.sh knows the commonest.
_ECHO = re.compile(
    r"Connection (closed|reset) by|Broken pipe|remote process exited|ncclRemoteError|Dist(Network|Store)Error|SignalExc"
    r"|dump signal"
)
# What a rank says when it has waited too long for the others, under NCCL and under gloo.
_TIMEOUT = re.compile(r"Watchdog caught collective operation timeout(?:.*?OpType=(\w+))?|Timed out waiting \d+ms for")


def tail(path: str, size: int = TAIL_BYTES) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read(size).decode(errors="replace")
    except OSError:
        return ""


def error_log(stem: str) -> str:
    """`STEM.err`, or `STEM.out` where both streams go to one file."""
    return f"{stem}.err" if os.path.exists(f"{stem}.err") else f"{stem}.out"


def state_in_log(stem: str, since: float) -> str | None:
    """How Slurm ended the job, from the notice that it left in the log."""
    log = tail(error_log(stem))
    for what, stamp, why in reversed(_SLURM_NOTICE.findall(log)):
        # A step is also cancelled when one of its tasks fails, which is no end of the job.
        state = _NOTICE_STATES.get(why.strip(), "CANCELLED" if what == "JOB" else None)
        if state and time.mktime(time.strptime(stamp, "%Y-%m-%dT%H:%M:%S")) >= since:
            return state
    return "OUT_OF_MEMORY" if _OUT_OF_MEMORY.search(log) else None


def explain_failure(folder: str, own: StatusFile) -> str:
    """For a task that ended by itself."""
    log, said = tail(error_log(f"{folder}/log")), own.cause
    if said == "preflight failed":
        findings: list[str] = list(dict.fromkeys(re.findall(r"(?m)^preflight: .*", log))) or [said]
        return findings[0] + (f" (and {len(findings) - 1} more)" if findings[1:] else "")
    if said:
        return said
    if _OUT_OF_MEMORY.search(log):
        return "out of memory"
    status = own.exit or 0
    return _rank_at_fault(folder) or exception(log, status) or last_words(log, status)


class _Rank(NamedTuple):
    when: int  # it failed; compared first
    number: int
    node: str
    status: int | None  # None if its script was killed with it
    error: str
    waited_in: str  # the collective, if it timed out in one

    def blamed(self, why: str) -> str:
        return f"rank {self.number} on {self.node}: {why}"


def _read_rank(stem: str) -> _Rank:
    text, log = (read_text(f"{stem}.exit") or "").strip(), tail(f"{stem}.err")
    status = int(text) if text.isdigit() else None
    if status is None or status in (128 + signal.SIGTERM, 128 + signal.SIGKILL):
        error = last_raised(log, within=10)  # a rank often hangs on its way out, until the launcher stops it
    else:
        error = exception(log, status) if 0 < status < 128 or status == 128 + signal.SIGABRT else ""
    try:
        when = os.stat(f"{stem}.err" if error or status is None else f"{stem}.exit").st_mtime_ns
    except OSError:
        when = 0
    waited = _TIMEOUT.search(log)
    node = (read_text(f"{stem}.node") or "?").strip()
    return _Rank(
        when, int(stem.rpartition("/")[2]), node, status, error, (waited[1] or "a collective") if waited else ""
    )


def _rank_at_fault(folder: str) -> str:
    """The first rank with an error of its own; or else the one that the others waited for."""
    names = [name[:-5] for name in list_folder(f"{folder}/ranks") if re.fullmatch(r"\d+\.node", name)]
    ranks = sorted(_read_rank(f"{folder}/ranks/{name}") for name in names)
    waiting = [rank for rank in ranks if rank.waited_in]
    others = [rank for rank in ranks if not rank.waited_in and not _ECHO.search(rank.error)]
    failed = [rank for rank in others if rank.status not in (None, 0, 128 + signal.SIGTERM)]  # TERM only stops it
    if waiting:  # what ends in silence after a timeout was ended by the launcher
        failed = [rank for rank in failed if rank.error or rank.when < waiting[0].when]
    if first := next(iter(failed or [rank for rank in others if rank.error]), None):
        return first.blamed(_own_error(folder, first))
    if waiting and (silent := others or [rank for rank in ranks if not rank.waited_in]):
        first, *more = sorted(silent, key=lambda rank: rank.number)
        what = "exited" if first.status == 0 else "stopped responding"
        also = f" (no timeout is in the log of {counted(len(more), 'more rank')} either)" if more else ""
        return first.blamed(f"{what} while rank {waiting[0].number} waited for it in {waiting[0].waited_in}{also}")
    # Only timeouts and lost peers are left, and ranks that were stopped from outside.
    ended = [rank for rank in ranks if rank.status]
    first = next((rank for rank in ended if rank.error), ended[0] if ended else None)
    return first.blamed(_own_error(folder, first)) if first else ""


def _own_error(folder: str, rank: _Rank) -> str:
    if rank.error and rank.status == 128 + signal.SIGKILL:
        return f"{ending(rank.status)} (after {rank.error})"
    if rank.error or rank.status is None or rank.status > 128:
        return rank.error or ending(rank.status or 0)
    return last_words(tail(f"{folder}/ranks/{rank.number}.err"), rank.status)
