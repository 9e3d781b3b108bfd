"""Why one task failed. `status`, `why`, `launch.retry` and `launch.notify` all ask here."""

import contextlib
import json
import os
import re
from typing import Any, NamedTuple

from expcompile.diagnosis import ranks
from expcompile.diagnosis.kinds import Kinds, kinds_for
from expcompile.diagnosis.logs import OUT_OF_MEMORY, TAIL_BYTES, error_log, errors_and_end, last_start
from expcompile.diagnosis.ranks import KILLED, TERMINATED, Rank
from expcompile.diagnosis.safe_text import run_of, without_secrets
from expcompile.errors import UsageError
from expcompile.files import list_folder, read_text, write_atomic
from expcompile.phrases import counted
from expcompile.runs.folder import RunFolder, StatusFile
from expcompile.runs.states import BY_STATE

_KIND_OF_STATE = {
    "TIMEOUT": "time_limit",
    "DEADLINE": "time_limit",
    "OUT_OF_MEMORY": "host_memory",
    "NODE_FAIL": "node_failure",
    "BOOT_FAIL": "node_failure",
    "PREEMPTED": "preempted",
    "CANCELLED": "cancelled",
}
_FAILED_NODE = r"error: Node failure on ([\w.-]+)"
_WORTH_KEEPING = 16 * 1024 * 1024  # a log of this size is searched only once


class Cause(NamedTuple):
    """Why a task failed. `summary` is the line that `status` shows, and `lines` are from the log `file`.

    `group` says what is at fault, such as `program` or `hardware`. Unless it is `sure`, the `kind` is a guess.
    """

    kind: str
    summary: str
    sure: bool = True
    rank: int | None = None
    node: str = ""
    file: str = ""
    lines: tuple[str, ...] = ()
    witnesses: tuple[int, ...] = ()  # the ranks that only reported a time-out or a lost connection
    title: str = ""
    group: str = ""
    advice: str = ""


def diagnose(
    folder: str, own: StatusFile, state: str = "FAILED", run: RunFolder | None = None, detail: str = ""
) -> Cause:
    """`detail` is what is known of a task whose script recorded no failure."""
    kinds = kinds_for(run := run or run_of(folder))
    file = error_log(f"{folder}/log")
    log = last_start(file)
    if state in _KIND_OF_STATE:
        cause = _by_state(state, folder, log, file, kinds)
        cause = cause._replace(summary=detail or cause.summary)
    elif detail and own.state != "FAILED":
        cause = Cause("unknown", detail, False)
    elif own.cause:
        cause = _by_script(own.cause, log, file)
    elif refusal := _refusal(folder, own):
        cause = refusal
    elif re.search(_FAILED_NODE, log):
        cause = _by_state("NODE_FAIL", folder, log, file, kinds)
    elif OUT_OF_MEMORY.search(log):
        cause = _by_state("OUT_OF_MEMORY", folder, log, file, kinds)
    else:
        cause = _at_fault(ranks.from_own_logs(folder, kinds), kinds) or _from_whole_log(log, file, own, kinds)
    kind = kinds[cause.kind]
    return _fit_to_show(cause, run)._replace(
        node=cause.node or (own.nodes if not re.search(r"[,\[]", own.nodes) else ""),
        title=kind.title,
        group="unknown" if kind.group == "witness" else kind.group,
        advice=kind.advice,
    )


def _fit_to_show(cause: Cause, run: RunFolder | None) -> Cause:
    """Secrets go first, since half of one could not be recognised."""
    text = re.sub(r"\x1b\[[\d;]*m", "", "\n".join([cause.summary, *cause.lines]))
    summary, *lines = without_secrets(text, run).split("\n")
    return cause._replace(summary=summary[:400], lines=tuple(line[:300] for line in lines))


def _by_state(state: str, folder: str, log: str, file: str, kinds: Kinds) -> Cause:
    notices = [
        line for line in log.splitlines() if re.search(rf"CANCELLED AT|{_FAILED_NODE}|{OUT_OF_MEMORY.pattern}", line)
    ]
    cause = Cause(_KIND_OF_STATE[state], BY_STATE[state], file=file if notices else "", lines=tuple(notices[-3:]))
    if cause.kind == "node_failure":  # the notice names the node that wrote it, which is alive
        return cause._replace(node=next(iter(re.findall(_FAILED_NODE, log)), ""))
    each = ranks.from_own_logs(folder, kinds) if state in ("OUT_OF_MEMORY", "TIMEOUT") else []
    if state == "OUT_OF_MEMORY":
        killed = (rank for rank in each or ranks.from_shared_log(log, file, kinds) if rank.status == KILLED)
        return next((cause._replace(rank=rank.number, node=rank.node) for rank in killed), cause)
    crashed = [rank for rank in each if rank.error and kinds[rank.match.kind].group != "witness"]
    return cause._replace(
        lines=(*(f"before that, {_blamed(rank, rank.said).summary}" for rank in crashed[:1]), *cause.lines)
    )


def _by_script(said: str, log: str, file: str) -> Cause:
    if said == "preflight failed":
        found: list[str] = list(dict.fromkeys(re.findall(r"(?m)^preflight: .*", log))) or [said]
        more = f" (and {len(found) - 1} more)" if found[1:] else ""
        return Cause("preflight", found[0] + more, file=file, lines=tuple(found[:5]))
    if not said.startswith("stalled"):
        return Cause("setup", said)
    blamed = re.search(r"rank (\d+) on ([\w.-]+)", said)
    return Cause("stall", said, rank=int(blamed[1]), node=blamed[2]) if blamed else Cause("stall", said)


def _refusal(folder: str, own: StatusFile) -> Cause | None:
    """From `stop` in templates/snapshot/expcompile_task.py."""
    for file in sorted(
        f"{folder}/ranks/{name}" for name in list_folder(f"{folder}/ranks") if name.endswith(".refused")
    ):
        restarts, *lines = (read_text(file) or "").splitlines() or [""]
        if lines and restarts == str(own.restarts):
            return Cause("training_check", lines[0], file=error_log(f"{folder}/log"), lines=tuple(lines[1:]))
    return None


def _blamed(rank: Rank, why: str) -> Cause:
    who = "" if rank.number is None else f"rank {rank.number}{rank.node and ' on '}{rank.node}: "
    return Cause(rank.match.kind, who + why, rank.match.sure, rank.number, rank.node.strip("?"), rank.file, rank.lines)


def _at_fault(each: list[Rank], kinds: Kinds) -> Cause | None:
    """The first rank with an error of its own; or else the one that the others waited for."""
    waiting = [rank for rank in each if rank.waited_in]
    others = [rank for rank in each if not rank.waited_in and kinds[rank.match.kind].group != "witness"]
    witnesses = tuple(sorted(rank.number or 0 for rank in each if rank not in others))
    failed = [rank for rank in others if rank.error or rank.status not in (None, 0, TERMINATED)]  # TERM only stops it
    if waiting:  # what ends in silence after a timeout was ended by the launcher
        failed = [rank for rank in failed if rank.error or rank.when < waiting[0].when]
    # A rank that timed out may also have said why.
    failed += [rank for rank in waiting if rank.match.sure and kinds[rank.match.kind].group == "hardware"]
    if failed:
        first = min(failed, key=lambda one: (kinds[one.match.kind].second_hand, one.status in (None, 0, TERMINATED)))
        return _blamed(first, first.said)._replace(witnesses=tuple(n for n in witnesses if n != first.number))
    if waiting and (silent := others or [rank for rank in each if not rank.waited_in]):
        first, *more = sorted(silent, key=lambda rank: rank.number or 0)
        kind, what = ("early_exit", "exited") if first.status == 0 else ("stall", "stopped responding")
        also = f" (no timeout is in the log of {counted(len(more), 'more rank')} either)" if more else ""
        cause = _blamed(first, f"{what} while rank {waiting[0].number} waited for it in {waiting[0].waited_in}{also}")
        witnesses = tuple(number for number in witnesses if number != first.number)
        return cause._replace(
            kind=kind, sure=not more, file=waiting[0].file, lines=waiting[0].lines, witnesses=witnesses
        )
    # Only timeouts and lost peers are left, and ranks that were stopped from outside.
    if warned := next((rank for rank in waiting if kinds[rank.match.kind].group == "hardware"), None):
        return _blamed(warned, warned.said)
    if witness := next((rank for rank in each if rank not in others), None):
        # gloo does not wait for a rank that has exited. A broken link looks the same, so this is a guess.
        left = [rank for rank in others if rank.status == 0 and rank.when < witness.when]
        if left and "by peer" in witness.said:
            cause = _blamed(left[0], f"exited, and then rank {witness.number} lost its connection")
            return cause._replace(
                kind="early_exit", sure=False, file=witness.file, lines=witness.lines, witnesses=witnesses
            )
        cause = _blamed(witness, f"{witness.said[:300]} (a witness; no rank has an error of its own)")
        kind = "collective_timeout" if witness.waited_in else cause.kind
        return cause._replace(kind=kind, sure=False, rank=None, node="", witnesses=witnesses)
    return None


def _from_whole_log(log: str, file: str, own: StatusFile, kinds: Kinds) -> Cause:
    """The end of the log nearly always tells. The rest is searched only if all that it holds is hearsay."""
    cause = _from_text(log, file, own, kinds)
    size = os.path.getsize(file) if log else 0
    is_hearsay = kinds[cause.kind].group == "witness" or kinds[cause.kind].second_hand or "ChildFailedError" in log
    if size <= TAIL_BYTES or not is_hearsay:
        return cause
    kept, key = f"{os.path.dirname(file)}/.cause.json", [size, os.stat(file).st_mtime_ns, repr(kinds.table)]
    with contextlib.suppress(ValueError, TypeError, KeyError):
        saved: dict[str, Any] = json.loads(read_text(kept) or "")
        if saved.pop("key") == key:
            return Cause(**saved)._replace(file=file, witnesses=tuple(saved["witnesses"]))
    cause = _from_text(errors_and_end(file, bool(own.restarts)), file, own, kinds)
    if size >= _WORTH_KEEPING:
        with contextlib.suppress(UsageError):
            shown = _fit_to_show(cause, run_of(os.path.dirname(file)))
            write_atomic(kept, json.dumps({**shown._asdict(), "key": key}), os.stat(file).st_mode & 0o666)
    return cause


def _from_text(log: str, file: str, own: StatusFile, kinds: Kinds) -> Cause:
    each = ranks.from_shared_log(log, file, kinds)
    cause = _at_fault(each, kinds)
    if cause and cause.kind not in ("unknown", "killed"):
        return cause
    # torchrun's own traceback says only that a rank failed.
    report = re.search(r"(?m)^.*(failed \(exitcode: -?\d+\) local_rank|Sending process \d+ closing signal)", log)
    whole = ranks.read_end(log[: report.start()] if report else log, own.exit or 0, file, kinds, is_rank=False)
    if cause and not whole.match.sure:
        return cause
    found = _blamed(whole, whole.said)
    is_vague = kinds[found.kind].group == "witness" or "ChildFailedError" in whole.error
    return found._replace(sure=False) if is_vague else found
