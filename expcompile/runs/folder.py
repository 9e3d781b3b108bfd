"""A run's folder, which is the whole truth about the run."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from expcompile.attempts import Attempt, record_from_json
from expcompile.errors import ExpcompileError, UsageError
from expcompile.files import IGNORE_ALL, make_ignored, read_text, write_atomic
from expcompile.plan.tasks import Task
from expcompile.record import RECORD_FORMAT, RunRecord, as_json
from expcompile.runs.lock import Lock, is_locked, take_lock

RECORD = "record.json"
STATUS = "status.txt"
TABLE = "units.tsv"
STARTED = "started.txt"
CLAIM = "claim"
CANCELLED = "cancelled"
EXIT_UNKNOWN = "exit_unknown"  # the program outlived both of its task's shells


class DamagedRunError(ExpcompileError):
    """A run's record cannot be read."""


class StatusFile(NamedTuple):
    """What a task's script wrote into status.txt. Its `state` is empty if the task has not started."""

    state: str = ""
    fingerprint: str = ""
    job: str = ""
    nodes: str = ""
    cause: str = ""
    pid: int = 0
    start: float | None = None
    end: float | None = None
    exit: int | None = None
    restarts: int = 0
    earlier: float = 0  # seconds that it ran before its last restart


_STATUS_TYPES = dict(zip(StatusFile._fields, [str] * 5 + [int, float, float, int, int, float], strict=True))


def read_status(folder: str) -> StatusFile:
    pairs = (line.partition("=") for line in (read_text(f"{folder}/{STATUS}") or "").split("\n"))
    try:
        return StatusFile(**{key: _STATUS_TYPES[key](text) for key, _, text in pairs if text and key in _STATUS_TYPES})
    except ValueError:
        raise DamagedRunError(f"{folder}/{STATUS} is damaged") from None


def file_mode(name: str, record: RunRecord) -> int:
    """A run's files are no more open than the files that it was compiled from."""
    return (0o777 if name.endswith(".sh") else 0o666) & ~record.closed


def write_record(path: str, record: RunRecord) -> str:
    text = json.dumps(as_json(record), indent=1) + "\n"
    write_atomic(path, text, file_mode(path, record))
    return text


class RunFolder:
    def __init__(self, folder: str | Path, held_lock: Lock | None = None) -> None:
        self._held_lock = held_lock
        self.folder = os.path.abspath(folder)
        self.record = self._read()

    @classmethod
    def at(cls, folder: str) -> RunFolder | None:
        try:
            return cls(folder)
        except DamagedRunError:
            return None

    @property
    def path(self) -> Path:
        return Path(self.folder)

    @property
    def id(self) -> str:
        return os.path.basename(self.folder)

    @property
    def attempt(self) -> Attempt:
        """The latest."""
        return self.record.attempts[-1]

    @attempt.setter
    def attempt(self, attempt: Attempt) -> None:
        self.record = self.record._replace(attempts=[*self.record.attempts[:-1], attempt])

    @property
    def origin(self) -> str:
        """The path that the latest attempt's jobs were given. The folder may have been moved or copied since."""
        return self.attempt.folder or self.folder

    @property
    def has_one_job(self) -> bool:
        """One job, or one local shell, runs all tasks. It writes the run's own status and log."""
        return self.record.scripts[0].mode == "whole"

    @property
    def has_independent_jobs(self) -> bool:
        """Its tasks have jobs of their own, and none waits for another."""
        return not self.has_one_job and not self.record.stages

    def is_at(self, path: str) -> bool:
        """Whether `path` is this folder, or was before it was moved."""
        try:
            return os.path.samefile(path, self.folder) or (path == self.origin and not RunFolder.at(path))
        except OSError:
            return path == self.origin

    def paths_of(self, folder: str) -> set[str]:
        """A folder of this run as it is named here, and as its jobs know it."""
        return {folder, self.origin + folder.removeprefix(self.folder)}

    def is_copy_of(self, other: RunFolder) -> bool:
        return (self.record.name, self.record.created) == (other.record.name, other.record.created)

    def moved_path(self, path: str | None) -> str:
        """A path of the record, which moves along if the project was moved or copied with its runs in it."""
        path, workdir = path or "", self.record.workdir
        if not path or Path(os.path.realpath(self.folder)).is_relative_to(os.path.realpath(workdir)):
            return path
        landmark = os.path.relpath(self.record.source or self.record.code or workdir, workdir)
        is_own = not landmark.startswith("..") or not os.path.exists(workdir)
        new = next((up for up in self.path.parents if is_own and (up / landmark).is_file()), None)
        moved = os.path.normpath(new / os.path.relpath(path, workdir)) if new else path
        return moved if os.path.exists(moved) else path

    @property
    def has_project_moved(self) -> bool:
        """Its saved scripts and its snapshot then name the old place."""
        return self.moved_path(self.record.workdir) != self.record.workdir

    def _read(self) -> RunRecord:
        self._text = read_text(f"{self.folder}/{RECORD}") or ""
        try:
            if not self._text and os.path.exists(f"{self.folder}/{STARTED}"):
                from expcompile.runs.by_hand import first_record

                return first_record(self.folder)
            data = json.loads(self._text, strict=False)
            if data["format"] > RECORD_FORMAT:
                raise DamagedRunError(f"{self.folder}: a newer expcompile wrote this run (format {data['format']})")
            if data["format"] == 1:
                from expcompile.runs.format_1 import migrated

                data = migrated(data, self.folder)
            record = record_from_json(data)
            if max((job.script for job in record.attempts[-1].jobs), default=0) >= len(record.scripts):
                raise ValueError
        except (ValueError, LookupError, TypeError):
            is_there = os.path.isdir(self.folder)
            cause = "is missing or damaged" if is_there else "is gone: its folder was moved or deleted"
            raise DamagedRunError(f"{self.folder}/{RECORD} {cause}") from None
        return record

    def reload(self) -> RunFolder:
        self.record = self._read()
        return self

    def refresh(self) -> bool:
        """Reloads the record if another command has changed it."""
        with contextlib.suppress(DamagedRunError):
            return (read_text(f"{self.folder}/{RECORD}") or "") != self._text and bool(self.reload())
        return False

    def save(self) -> None:
        self._text = write_record(f"{self.folder}/{RECORD}", self.record)

    def tasks(self, table: str = TABLE) -> list[Task]:
        """All of the run's tasks, or those in one job's `table`."""
        record = self.record
        if record.fingerprint:
            return [Task("", record.scripts[0].launch_ids[0], record.fingerprint, "", "")]
        try:
            *rows, unfinished_row = read_text(f"{self.folder}/{table}").split("\n")  # type: ignore[union-attr]
            tasks = [Task.from_row(row) for row in rows if row]
        except (AttributeError, ValueError):
            raise DamagedRunError(f"{self.folder}/{table} is missing or damaged") from None
        if unfinished_row or (table == TABLE and self._lacks_rows(tasks)):
            raise DamagedRunError(f"{self.folder}/{table} has been cut short: it ends after row {len(tasks)}")
        if record.search and table == TABLE:
            from expcompile.runs.trials import as_proposed

            return as_proposed(self.folder, tasks)
        return [self._in_its_stage(task) for task in tasks] if record.stages and record.kind != "study" else tasks

    def _in_its_stage(self, task: Task) -> Task:
        stages, above = self.record.stages, os.path.dirname(task.folder)
        parent = above if above in stages else ""
        return task._replace(parent=parent, after=tuple(stages.get(parent or task.folder, ())))

    def _lacks_rows(self, tasks: list[Task]) -> bool:
        if self.attempt.task_count is not None or self.record.pass_fingerprint or self.record.search:
            return len(tasks) < (self.attempt.task_count or 0)
        launch_ids = {id for script in self.record.scripts for id in script.launch_ids}
        started = {str(path.relative_to(self.path)) for path in self.path.glob("points/*")}
        listed = {f"points/{task.point_id}" for task in tasks}
        return bool(launch_ids - {task.launch_id for task in tasks} or started - listed)

    def is_point(self, task: Task) -> bool:
        """It has a folder of its own and belongs to no stage, so it stands apart from the other tasks."""
        return bool(task.folder) and (task.parent or task.folder) not in self.record.stages

    def folder_of(self, task: Task) -> str:
        return f"{self.folder}/{task.folder}" if task.folder else self.folder

    def status_file(self, task: Task) -> StatusFile:
        """What the task wrote, if that was with today's values. A skipped stage speaks for its workers."""
        own = read_status(self.folder_of(task))
        if own.fingerprint != task.fingerprint and task.parent:
            own = read_status(f"{self.folder}/{task.parent}")
            own = own if own.state == "COMPLETED" else StatusFile()
        return own if own.fingerprint == task.fingerprint else StatusFile()

    def job_ids(self) -> list[str]:
        return [job.id for attempt in self.record.attempts for job in attempt.jobs if job.id]

    @contextlib.contextmanager
    def lock(self) -> Iterator[int]:
        """Held while the run is being started. sbatch inherits it, so it outlasts a submitter that is killed."""
        from expcompile.runs.change import clear_up

        lock, self._held_lock = self._held_lock or take_lock(self.folder), None
        try:
            clear_up(self.folder)
            yield lock.descriptor
        finally:
            lock.release(self.folder)

    def is_locked(self) -> bool:
        return is_locked(self.folder)


def create_run(prefix: str, files: Mapping[str, str | bytes], record: RunRecord) -> RunFolder:
    """A new folder `PREFIX_STAMP`, which appears whole or not at all, and already locked: enter its `lock` next."""
    import shutil

    parent, stamp = os.path.dirname(prefix), time.strftime("%Y%m%d-%H%M%S")
    draft = f"{parent}/.new-{os.urandom(6).hex()}"
    try:
        make_ignored(parent)
        os.mkdir(draft, 0o777 & ~record.closed)
        for name, data in {**files, ".gitignore": IGNORE_ALL}.items():
            write_atomic(f"{draft}/{name}", data, file_mode(name, record))
        write_record(f"{draft}/{RECORD}", record)
        held = take_lock(draft)
        for number in itertools.count(1):
            folder = f"{prefix}_{stamp}" + (f"-{number}" if number > 1 else "")
            try:
                os.rename(draft, folder)  # which replaces no folder that holds anything
                break
            except OSError:
                if not os.path.lexists(folder):
                    raise
    except (OSError, UsageError) as error:
        raise UsageError(f"cannot make a run folder in {parent}: {reason_of(error)}. Nothing was started.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return RunFolder(folder, held)


def reason_of(error: BaseException) -> str:
    """Why a file could not be written."""
    return str(error.strerror) if isinstance(error, OSError) else str(error).rpartition(": ")[2]
