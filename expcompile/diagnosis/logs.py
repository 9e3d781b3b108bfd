"""Reading the telling parts of a log, whatever its size."""

import os
import re
import time

TAIL_BYTES = 32 * 1024
_BLOCK = 256 * 1024  # stays in the processor's cache while it is searched several times
_ERRORS = (b"Traceback (most recent call last):", b"terminate called after throwing an instance")
_MOST_ERRORS, _ERROR_BYTES = 1024, 16 * 1024
_RESTART = "expcompile: starting again after"
_SLURM_NOTICE = re.compile(r"\*\*\* (JOB|STEP) \S+ ON \S+ CANCELLED AT ([\dT:-]{19})\S*(?: DUE TO ([A-Z ]+))?")
_NOTICE_STATES = {
    "TIME LIMIT": "TIMEOUT",
    "NODE FAILURE": "NODE_FAIL",
    "PREEMPTION": "PREEMPTED",
    "JOB REQUEUE": "REQUEUED",
}
OUT_OF_MEMORY = re.compile(r"Detected \d+ oom[-_]kill|Exceeded (job|step) memory limit|: Out Of Memory")


def tail(path: str, size: int = TAIL_BYTES) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read(size).decode(errors="replace")
    except OSError:
        return ""


def last_start(path: str) -> str:
    """The end of a log, without what the job wrote before `launch.retry` started it again."""
    _, restart, rest = tail(path).rpartition(_RESTART)
    return rest.partition("\n")[2] if restart else rest


def error_log(stem: str) -> str:
    """`STEM.err`, or `STEM.out` where both streams go to one file."""
    return f"{stem}.err" if os.path.exists(f"{stem}.err") else f"{stem}.out"


def state_in_log(stem: str, since: float) -> str | None:
    """How Slurm ended the job, from the notice that it left in the log."""
    log = last_start(error_log(stem))
    for what, stamp, why in reversed(_SLURM_NOTICE.findall(log)):
        # A step is also cancelled when one of its tasks fails, which is no end of the job.
        state = _NOTICE_STATES.get(why.strip(), "CANCELLED" if what == "JOB" else None)
        if state and time.mktime(time.strptime(stamp, "%Y-%m-%dT%H:%M:%S")) >= since:
            return state
    return "OUT_OF_MEMORY" if OUT_OF_MEMORY.search(log) else None


def errors_and_end(path: str, restarted: bool) -> str:
    """The last tracebacks, wherever they are, and the log's end. `...` stands for what lies between them."""
    with open(path, "rb", buffering=0) as file:
        size = end = file.seek(0, os.SEEK_END)
        starts, first = set[int](), 0
        while end > first and len(starts) < _MOST_ERRORS:
            begin = max(0, end - _BLOCK)
            block = os.pread(file.fileno(), end - begin + 64, begin)  # with the rest of a phrase that the edge cuts
            if restarted and _RESTART.encode() in block:
                first = begin + block.rfind(_RESTART.encode())
            for phrase in _ERRORS:
                at = -1
                while (at := block.find(phrase, at + 1)) >= 0:
                    starts.add(begin + at)
            end = begin
        spans = [(at - 256, at + _ERROR_BYTES) for at in sorted(starts)[-_MOST_ERRORS:] if at >= first]
        pieces, done = [], first
        for begin, end in sorted([*spans, (size - TAIL_BYTES, size)]):
            if end > done:
                pieces += [b"\n...\n"] * (begin > done)
                pieces.append(os.pread(file.fileno(), end - max(begin, done), max(begin, done)))
                done = end
    return b"".join(pieces).decode(errors="replace")
