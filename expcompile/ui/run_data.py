"""What the Runs page reads from run folders. All of it is bounded, or remembered, so that a refresh stays cheap."""

import os
import time

from expcompile import ExpcompileError, Run, Status, list_runs
from expcompile.api.logs import safe_tail
from expcompile.api.run import status_of_all, tail
from expcompile.files import list_folder
from expcompile.ui import hosts

LOG_LINES, MOST_RUNS = 300, 500
_LOG_BYTES = 64 * 1024
# Slurm is asked no more often than this, however many clicks and tabs there are.
_FRESH_SECONDS, _ENDED_FRESH_SECONDS = 2, 300
_FILES_A_SECOND = 1000  # each point has a status file, often on a shared file system

_known: dict[str, tuple[int, float, Status]] = {}


def all_statuses() -> tuple[list[Status], list[str]]:
    """The project's runs, newest first, and what is wrong with those that cannot be read."""
    global _known
    unreadable: list[ExpcompileError] = []
    runs = list_runs(on_error=unreadable.append)[-MOST_RUNS:]
    stamps = {run.folder: _stamp(run) for run in runs}
    known = {
        folder: (stamp, until, status)
        for folder, (stamp, until, status) in _known.items()
        if stamps.get(folder) == stamp and time.monotonic() < until
    }
    found, damaged = status_of_all([run for run in runs if run.folder not in known])
    for status in found:
        live_seconds = max(_FRESH_SECONDS, len(status.rows) / _FILES_A_SECOND)
        is_settled = status.has_ended and all(task.state != "UNCONFIRMED" for task in status.tasks)  # by its user
        until = time.monotonic() + (_ENDED_FRESH_SECONDS if is_settled else live_seconds)
        known[status.run.folder] = stamps[status.run.folder], until, status
    _known = known
    newest_first = [known[run.folder][2] for run in reversed(runs) if run.folder in known]
    there, unreachable = hosts.statuses()
    newest_first = sorted([*newest_first, *there], key=lambda status: -status.run.created)[:MOST_RUNS]
    return newest_first, [str(error) for error in (*unreadable, *damaged, *unreachable)]


def as_it_is_now(run: Run) -> Run:
    return run.status().run if run.host else Run(run)


def forget(run: Run) -> None:
    global _known
    hosts.forget()
    _known = {folder: entry for folder, entry in _known.items() if folder != run.folder}


def _stamp(run: Run) -> int:
    """Changes with each new attempt, which is the only way for a run that has ended to go on."""
    try:
        return os.stat(f"{run.folder}/record.json").st_mtime_ns
    except OSError:
        return 0


def logs_in(host: str | None, folder: str) -> list[str]:
    """The logs of a run, a point or a stage that have something in them, its ranks' included."""
    if host:
        return list(hosts.logs_in(host, folder))
    ranks = sorted(list_folder(f"{folder}/ranks"), key=lambda name: (len(name), name))
    names = ["log.out", "log.err", *(f"ranks/{name}" for name in ranks if name.endswith((".out", ".err")))]
    return [name for name in names if os.path.isfile(path := f"{folder}/{name}") and tail(path, 1)]


def end_of_log(host: str | None, folder: str, name: str) -> str:
    """As a terminal would leave it: of a progress bar, only the last state."""
    text = hosts.logs_in(host, folder).get(name, "") if host else safe_tail(f"{folder}/{name}", _LOG_BYTES)
    lines = text.removesuffix("\n").split("\n")[-LOG_LINES:]
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
