"""The record of a run that plain sbatch or bash started.

Such a script writes only facts: started.txt, git.txt and its own copy, whose last comment holds the rest. The first
command that opens the folder makes record.json and config.yaml from these.
"""

import contextlib
import os

from expcompile.attempts import Attempt, Commit, Job, record_from_json
from expcompile.errors import UsageError
from expcompile.files import read_text, write_atomic
from expcompile.record import RECORD_FORMAT, RunRecord
from expcompile.runs.folder import RECORD, STARTED, TABLE, file_mode, read_status, write_record
from expcompile.schedulers.local.procfs import ticks_in
from expcompile.script.record_comment import read_record_comment


def first_record(folder: str) -> RunRecord:
    data, settings = read_record_comment(read_text(f"{folder}/submit.sh") or "")
    was_retried = any(os.path.exists(f"{folder}/{name}") for name in ("attempts", "queue"))  # and its record is lost
    if data["format"] != RECORD_FORMAT or was_retried:
        raise ValueError
    attempt = _attempt(folder)
    commit, *changes = (read_text(f"{folder}/git.txt") or "").splitlines() or [""]
    git = Commit(commit, bool(changes)) if commit else None
    record = record_from_json(data)._replace(created=attempt.started, git=git, attempts=[attempt])
    with contextlib.suppress(OSError, UsageError):  # reading needs no room on the disk
        if os.stat(folder).st_uid == os.getuid():
            _keep(folder, record, settings)
    return record


def _attempt(folder: str) -> Attempt:
    lines = (read_text(f"{folder}/{STARTED}") or "").split("\n")
    facts = {key: value for key, _, value in (line.partition("=") for line in reversed(lines))}  # a requeue adds more
    start = facts.get("start") or read_status(folder).start or os.path.getmtime(f"{folder}/{STARTED}")
    attempt = Attempt("local", float(start), facts["host"], folder=facts.get("folder", ""))
    if id := facts.get("job", "").partition("_")[0]:
        job = Job(id, table=TABLE if facts.get("array") else "")
        return attempt._replace(where="slurm", cluster=facts.get("cluster", ""), jobs=[job])
    return attempt._replace(pid=int(facts["stat"].partition(" ")[0]), pid_start=ticks_in(facts["stat"]))


def _keep(folder: str, record: RunRecord, settings: str) -> None:
    """By links, which never replace what a retry or resume has written meanwhile."""
    draft = f"{folder}/.new-{os.urandom(6).hex()}"
    try:
        write_atomic(draft, settings, file_mode(draft, record))
        os.utime(draft, (record.created + 1, record.created + 1))  # `retry` tells an edited file by this time
        with contextlib.suppress(FileExistsError):
            os.link(draft, f"{folder}/config.yaml")
        write_record(draft, record)
        os.link(draft, f"{folder}/{RECORD}")
    finally:
        os.unlink(draft)
