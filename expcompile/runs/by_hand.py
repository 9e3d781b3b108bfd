"""The record of a run that plain sbatch or bash started.

Such a script writes only facts: started.txt, git.txt and its own copy, whose last comment holds the rest. The first
command that opens the folder makes record.json and config.yaml from these.
"""

from __future__ import annotations

import contextlib
import json
import os
import re

from expcompile.errors import UsageError
from expcompile.files import read_text, write_atomic
from expcompile.record import COMMENT, RECORD_FORMAT, Attempt, Commit, Job, Record, record_from_json
from expcompile.runs.folder import RECORD, STARTED, TABLE, file_mode, write_record
from expcompile.schedulers.local.procfs import ticks_in


def first_record(folder: str) -> Record:
    *_, comment = re.findall(rf"(?m)(?:^{COMMENT}.*\n?)+", read_text(f"{folder}/submit.sh") or "")
    data = json.loads("".join(line.removeprefix(COMMENT) for line in comment.splitlines()))
    if data["format"] != RECORD_FORMAT or os.path.exists(f"{folder}/attempts"):  # a retry's record has been lost
        raise ValueError
    attempt = _attempt(folder)
    commit, *changes = (read_text(f"{folder}/git.txt") or "").splitlines() or [""]
    git = Commit(commit, bool(changes)) if commit else None
    record = record_from_json(data)._replace(created=attempt.started, git=git, attempts=[attempt])
    with contextlib.suppress(OSError, UsageError):  # reading needs no room on the disk
        if os.stat(folder).st_uid == os.getuid():
            _keep(folder, record, data["settings"])
    return record


def _attempt(folder: str) -> Attempt:
    lines = (read_text(f"{folder}/{STARTED}") or "").split("\n")
    facts = {key: value for key, _, value in (line.partition("=") for line in reversed(lines))}  # a requeue adds more
    attempt = Attempt("local", float(facts["start"]), facts["host"], folder=facts.get("folder", ""))
    if id := facts.get("job", "").partition("_")[0]:
        job = Job(id, table=TABLE if facts.get("array") else "")
        return attempt._replace(where="slurm", cluster=facts.get("cluster", ""), jobs=[job])
    return attempt._replace(pid=int(facts["pid"]), pid_start=ticks_in(facts.get("stat", "")))


def _keep(folder: str, record: Record, settings: str) -> None:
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
