"""A search's journal, which says what each trial was given and how it did, and what a resume makes of it.

It is one file that only grows, a line of JSON for each event. NFS shows a reader all that was written before it opened
the file, which it does not promise of new files in many folders. A line that a killed writer left half done is skipped.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from expcompile.errors import UsageError
from expcompile.files import read_text
from expcompile.plan.tasks import Task

if TYPE_CHECKING:
    from expcompile.plan.plan import Plan
    from expcompile.runs.folder import RunFolder

JOURNAL = "trials.jsonl"


class TrialRecord(NamedTuple):
    folder: str
    params: dict[str, Any]
    label: str
    fingerprint: str  # of its launch
    state: str = "RUNNING"  # or COMPLETED, PRUNED, FAILED or CANCELLED
    objective: dict[str, str] | None = None  # that `value` and `curve` were read for
    value: float | None = None
    curve: list[tuple[float, float]] | None = None  # some of its steps and values, to prune others by


def read_journal(run_folder: str) -> dict[str, TrialRecord]:
    """The latest record of each trial that has been proposed, by its folder."""
    records = {}
    for line in (read_text(f"{run_folder}/{JOURNAL}") or "").split("\n"):
        with contextlib.suppress(ValueError, TypeError):
            record = TrialRecord(**json.loads(line))
            records[record.folder] = record
    return records


def _lines(records: Iterable[TrialRecord]) -> str:
    return "".join(json.dumps(record._asdict()) + "\n" for record in records)


def append(run_folder: str, record: TrialRecord, mode: int) -> None:
    """Call it with the journal's lock held, since NFS cannot append atomically."""
    with open(os.open(f"{run_folder}/{JOURNAL}", os.O_RDWR | os.O_CREAT | os.O_APPEND, mode), "r+b") as file:
        size = file.seek(0, os.SEEK_END)
        is_torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
        file.write(b"\n" * bool(is_torn) + _lines([record]).encode())
        file.flush()
        os.fsync(file.fileno())


def as_proposed(run_folder: str, tasks: Iterable[Task]) -> list[Task]:
    """Each trial that has started, with its values."""
    records = read_journal(run_folder)
    return [
        task._replace(label=own.label, params_json=json.dumps(own.params))
        if (own := records.get(task.folder))
        else task
        for task in tasks
    ]


def journal_of(run_folder: str, folders: Collection[str]) -> dict[str, str]:
    """The journal with only these trials, as a file for a resume to write. The others are proposed anew."""
    return {JOURNAL: _lines(record for folder, record in read_journal(run_folder).items() if folder in folders)}


def continued(run: RunFolder, plan: Plan) -> Plan:
    """Today's plan, in which the run's trials keep their fingerprints unless they have to start clean.

    One starts clean if its values now compile to other work, or if it is unfinished and the space no longer holds them.
    """
    from expcompile.plan.fingerprint import fingerprint_of

    if not (search := plan.search) or not run.record.search:
        was, now = ("a search", "a file without one") if run.record.search else ("no search", "a search")
        raise UsageError(f"{run.id} is {was}, so {now} cannot resume it")
    records, listed = read_journal(run.folder), {task.folder: task for task in run.tasks()}
    if beyond := records.keys() - {task.folder for task in plan.tasks}:
        last = int(os.path.basename(max(beyond)))
        raise UsageError(
            f"trial {last} of {run.id} has started, so `launch.sweep.search.trials` must be {last} or more"
        )
    launches = {folder: search.launch_for(record.params) for folder, record in records.items()}
    # A trial outside today's space cannot be compiled, so the launches of the whole search speak for it.
    known = {record.fingerprint for record in records.values()}
    today = {launch.fingerprint for launch in search.launches}
    keys = {one.key for one in search.space}
    is_same = bool(known & today) and all(record.params.keys() == keys for record in records.values())
    is_same = is_same and all(one.fingerprint == records[f].fingerprint for f, one in launches.items() if one)

    def again(task: Task) -> Task:
        if not (old := listed.get(task.folder)):
            return task
        stays = task.folder not in records
        if launch := launches.get(task.folder):
            task = task._replace(launch_id=launch.id, values=tuple(launch.variables.values()))
            stays = launch.fingerprint == records[task.folder].fingerprint
        elif not stays:
            stays = is_same and run.status_file(old).state == "COMPLETED"
        return task._replace(fingerprint=old.fingerprint if stays else fingerprint_of(old.fingerprint))

    return plan._replace(tasks=list(map(again, plan.tasks)))
