"""Why a run failed, in one line, from its logs."""

from __future__ import annotations

import os
import re
import signal
import time

from expcompile.runs.folder import read_text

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
_NOTICE_STATES = {"TIME LIMIT": "TIMEOUT", "NODE FAILURE": "NODE_FAIL", "PREEMPTION": "PREEMPTED"}
_OUT_OF_MEMORY = re.compile(r"Detected \d+ oom[-_]kill|Exceeded (job|step) memory limit|: Out Of Memory")
# What the other ranks raise once one has gone.
_ECHO = re.compile(r"Connection (closed|reset) by|Broken pipe|remote process exited|Dist(Network|Store)Error|SignalExc")
_TRACEBACK = "Traceback (most recent call last):"
_HYDRA_HEADER = re.compile(r"(?m)^Error executing job with overrides: .*")
_HYDRA_FOOTER = "Set the environment variable HYDRA_FULL_ERROR=1"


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
        # srun also cancels a step, with no reason given, when one of its tasks fails.
        if (what == "JOB" or why) and time.mktime(time.strptime(stamp, "%Y-%m-%dT%H:%M:%S")) >= since:
            return _NOTICE_STATES.get(why.strip(), "CANCELLED")
    return "OUT_OF_MEMORY" if _OUT_OF_MEMORY.search(log) else None


def explain_failure(folder: str, own: dict[str, str]) -> str:
    """For a unit that ended by itself, with what it wrote in its status."""
    log, said = tail(error_log(f"{folder}/log")), own.get("cause", "")
    if said == "preflight failed":
        findings: list[str] = list(dict.fromkeys(re.findall(r"(?m)^preflight: .*", log))) or [said]
        return findings[0] + (f" (and {len(findings) - 1} more)" if findings[1:] else "")
    if said:
        return said
    if _OUT_OF_MEMORY.search(log):
        return "out of memory"
    status = int(own.get("exit", 0))
    return _first_rank(folder) or _exception(log, status) or _last_words(log, status)


def _last_words(log: str, status: int) -> str:
    last_line = next((line.strip() for line in reversed(log.splitlines()) if line.strip()), "")
    return ": ".join(filter(None, (_ending(status), last_line[:200])))


def _ending(status: int) -> str:
    if status - 128 in signal.valid_signals() and status - 128 < signal.SIGRTMIN:
        return f"killed by {signal.Signals(status - 128).name}"
    return f"exit status {status}"


def _exception(log: str, status: int) -> str:
    if status == 1:
        return _hydra_error(log) or _last_raised(log)
    raised, last_words = _last_raised(log), _last_words(log, status)
    # An uncaught exception exits with 1. A program that went on and chose its own status may have handled this one.
    went_on = raised and 1 < status < 128 and raised[:100] not in last_words
    return f"{last_words} (after {raised})" if went_on else raised


def _hydra_error(log: str) -> str:
    """Hydra prints its own errors, such as those of `instantiate`, without a traceback."""
    before, found, after = log.rpartition(_HYDRA_FOOTER)
    *header, said = _HYDRA_HEADER.split(before.rstrip())
    said = said if header else said.rpartition("\n\n")[2]
    return " ".join(said.split())[:300] if found and _TRACEBACK not in said + after else ""


def _last_raised(log: str) -> str:
    before, found, rest = log.rpartition(_TRACEBACK)
    prefix = before.rpartition("\n")[2]  # PyTorch puts `[rank1]: ` before each line
    lines = (line.removeprefix(prefix) for line in rest.split("\n")[1:]) if found else ()
    return next((line.strip()[:300] for line in lines if line.strip() and not line.startswith(" ")), "")


def _first_rank(folder: str) -> str:
    """Ranks that the launcher stopped, or that only lost a peer, come last; the rest in order of time."""
    try:
        ranks = [name.removesuffix(".exit") for name in os.listdir(f"{folder}/ranks") if name.endswith(".exit")]
    except OSError:
        return ""
    found = []
    for rank in ranks:
        stem = f"{folder}/ranks/{rank}"
        text = (read_text(f"{stem}.exit") or "").strip()
        if not text.isdigit() or not (status := int(text)):
            continue
        raised = _exception(tail(f"{stem}.err"), status) if status < 128 or status == 128 + signal.SIGABRT else ""
        is_echo = bool(_ECHO.search(raised)) or (status == 128 + signal.SIGTERM)
        when = os.stat(f"{stem}.err" if raised else f"{stem}.exit").st_mtime_ns
        node = (read_text(f"{stem}.node") or "?").strip()
        found.append((is_echo, when, f"rank {rank} on {node}: {raised or _ending(status)}"))
    return min(found)[2] if found else ""
