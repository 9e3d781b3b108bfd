"""What the Runs page reads from run folders. All of it is bounded, or remembered, so that a refresh stays cheap."""

from __future__ import annotations

import difflib
import os
import time

from expcompile.runs.causes import tail
from expcompile.runs.folder import RECORD, RunFolder
from expcompile.runs.lookup import list_runs
from expcompile.runs.states import RunStatus
from expcompile.runs.status import statuses
from expcompile.settings.secrets import is_surely_secret

LOG_LINES, MOST_RUNS = 300, 500
_LOG_BYTES, _CONFIG_BYTES = 64 * 1024, 2 * 1024 * 1024
# Slurm is asked no more often than this, however many clicks and tabs there are.
_FRESH_SECONDS, _ENDED_FRESH_SECONDS = 2, 300
_FILES_A_SECOND = 1000  # each point has a status file, often on a shared file system

_known: dict[str, tuple[int, float, RunStatus]] = {}


def all_statuses() -> tuple[list[RunStatus], list[str]]:
    """The project's runs, newest first, and what is wrong with those that cannot be read."""
    global _known
    runs, unreadable = list_runs()
    runs = runs[-MOST_RUNS:]
    stamps = {run.folder: _stamp(run) for run in runs}
    known = {
        folder: (stamp, until, status)
        for folder, (stamp, until, status) in _known.items()
        if stamps.get(folder) == stamp and time.monotonic() < until
    }
    found, damaged = statuses([run for run in runs if run.folder not in known])
    for status in found:
        live_seconds = max(_FRESH_SECONDS, len(status.units) / _FILES_A_SECOND)
        until = time.monotonic() + (_ENDED_FRESH_SECONDS if status.overall.has_ended else live_seconds)
        known[status.run.folder] = stamps[status.run.folder], until, status
    _known = known
    newest_first = [known[run.folder][2] for run in reversed(runs) if run.folder in known]
    return newest_first, [str(error) for error in (*unreadable, *damaged)]


def forget(run: RunFolder) -> None:
    global _known
    _known = {folder: entry for folder, entry in _known.items() if folder != run.folder}


def _stamp(run: RunFolder) -> int:
    """Changes with each new attempt, which is the only way for a run that has ended to go on."""
    try:
        return os.stat(f"{run.folder}/{RECORD}").st_mtime_ns
    except OSError:
        return 0


def logs_in(folder: str) -> list[str]:
    """The logs of a run, a point or a stage that have something in them, its ranks' included."""
    try:
        ranks = sorted(os.listdir(f"{folder}/ranks"), key=lambda name: (len(name), name))
    except OSError:
        ranks = []
    names = ["log.out", "log.err", *(f"ranks/{name}" for name in ranks if name.endswith((".out", ".err")))]
    return [name for name in names if os.path.isfile(path := f"{folder}/{name}") and tail(path, 1)]


def end_of_log(path: str) -> str:
    """As a terminal would leave it: of a progress bar, only the last state."""
    lines = tail(path, _LOG_BYTES).removesuffix("\n").split("\n")[-LOG_LINES:]
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


def config_difference(old: RunFolder, new: RunFolder) -> str:
    sides = [_config_lines(run) for run in (old, new)]
    return "\n".join(difflib.unified_diff(sides[0], sides[1], old.id, new.id, lineterm=""))


def _config_lines(run: RunFolder) -> list[str]:
    """The file as it was given, then all else that the record knows to decide what ran."""
    record = run.record
    added = [f"override: {override}" for override in record.get("overrides", ())]
    added += [f"{key}: {record.get(key)}" for key in ("site", "workdir")]
    for name, value in sorted(record.get("env_read", {}).items()):
        shown = " is not set" if value is None else " is hidden" if is_surely_secret(name, value) else f"={value}"
        added.append(f"variable: {name}{shown}")
    read_in_job = record.get("variables", {})
    added += [f"variable: {name} has the digest {digest}" for name, digest in sorted(read_in_job.items())]
    if git := record.get("git"):
        added.append(f"commit: {git['commit']}" + " with changes" * git["dirty"])
    versions = record.get("code_versions", ())
    added += dict.fromkeys(f"digest of the code: {version['digest']}" for version in versions if "digest" in version)
    added += [f"digest of the app's config: {digest}" for digest in sorted({*record.get("composed", {}).values()})[:5]]
    return [*tail(f"{run.folder}/config.yaml", _CONFIG_BYTES).splitlines(), *(f"# {line}" for line in added)]
