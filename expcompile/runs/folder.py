"""A run's folder, which is the whole truth about the run."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from expcompile.errors import ExpcompileError, UsageError
from expcompile.plan.tasks import RECORD_FORMAT, Task
from expcompile.runs.lock import Lock, is_locked, take_lock
from expcompile.runs.output_folder import IGNORE_ALL, make_ignored

RECORD = "record.json"
STATUS = "status.txt"
UNITS = "units.tsv"
CLAIM = "claim"
CANCELLED = "cancelled"
_REQUIRED: dict[str, Any] = {"name": str, "kind": str, "created": (int, float), "parts": list, "attempts": list}


class DamagedRunError(ExpcompileError):
    """A run's record cannot be read."""


def read_text(path: str) -> str | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="surrogateescape")
    except OSError:
        return None


def write_atomic(path: str | Path, data: str | bytes, mode: int = 0o666) -> None:
    """By rename, so that no reader sees half a file."""
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(data if isinstance(data, bytes) else data.encode(errors="surrogateescape"))
        os.replace(draft, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def file_mode(name: str, record: Mapping[str, Any]) -> int:
    """A run's files are no more open than the files that it was compiled from."""
    return (0o777 if name.endswith(".sh") else 0o666) & ~int(record.get("closed", 0))


def read_status(folder: str) -> dict[str, str]:
    """What a unit wrote about itself; empty if it has not started."""
    lines = (read_text(f"{folder}/{STATUS}") or "").split("\n")
    return {key: value for key, _, value in (line.partition("=") for line in lines) if value}


def read_claim(folder: str) -> str:
    """The id of the job that has taken this unit, or a local shell's `HOST:PID`."""
    try:
        return "".join(os.listdir(f"{folder}/{CLAIM}")[:1])
    except OSError:
        return ""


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
    def attempt(self) -> dict[str, Any]:
        return self.record["attempts"][-1]  # type: ignore[no-any-return]

    @property
    def origin(self) -> str:
        """The path that the last attempt's jobs were given. It may since have been moved, or this be a copy."""
        return str(self.attempt.get("folder") or self.folder)

    @property
    def owner(self) -> int:
        try:
            return os.stat(self.folder).st_uid
        except OSError:
            return os.getuid()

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
        return all(self.record[key] == other.record[key] for key in ("name", "created"))

    def _read(self) -> dict[str, Any]:
        self._text = read_text(f"{self.folder}/{RECORD}") or ""
        try:
            record = json.loads(self._text, strict=False)  # bash leaves a path's control characters as they are
            if record["format"] > RECORD_FORMAT:
                raise DamagedRunError(f"{self.folder}: a newer expcompile wrote this run (format {record['format']})")
            if not all(isinstance(record[key], kind) for key, kind in _REQUIRED.items()):
                raise ValueError
            for job in record["attempts"][-1]["jobs"]:
                record["parts"][job["part"]]["pack"], job["id"], job["table"], record["attempts"][-1]["where"]
        except (ValueError, LookupError, TypeError):
            cause = (
                "is missing or damaged" if os.path.isdir(self.folder) else "is gone: its folder was moved or deleted"
            )
            raise DamagedRunError(f"{self.folder}/{RECORD} {cause}") from None
        return record  # type: ignore[no-any-return]

    def reload(self) -> RunFolder:
        self.record = self._read()
        return self

    def refresh(self) -> bool:
        """Reloads the record if another command has changed it."""
        with contextlib.suppress(DamagedRunError):
            return (read_text(f"{self.folder}/{RECORD}") or "") != self._text and bool(self.reload())
        return False

    def save(self, name: str = RECORD) -> None:
        text = json.dumps(self.record, indent=1) + "\n"
        write_atomic(f"{self.folder}/{name}", text, file_mode(name, self.record))
        self._text = text

    def units(self, table: str = UNITS) -> list[Task]:
        if self.record["kind"] == "single":
            return []
        try:
            *rows, unfinished_row = read_text(f"{self.folder}/{table}").split("\n")  # type: ignore[union-attr]
            units = [Task.from_row(row) for row in rows if row]
        except (AttributeError, ValueError):
            raise DamagedRunError(f"{self.folder}/{table} is missing or damaged") from None
        if unfinished_row or (table == UNITS and self._lacks_rows(units)):
            raise DamagedRunError(f"{self.folder}/{table} has been cut short: it ends after row {len(units)}")
        return units

    def _lacks_rows(self, units: list[Task]) -> bool:
        steps = {step for part in self.record["parts"] for step in part["steps"]}
        if "units" in self.attempt or not steps:  # a shell file lists its points as it runs
            return len(units) < int(self.attempt.get("units", 0))
        if any("compiled_as" in attempt for attempt in self.record["attempts"]):
            return not units
        started = {str(path.relative_to(self.path)) for path in self.path.glob("points/*")}
        return bool(steps - {unit.launch_id for unit in units} or started - {unit.folder for unit in units})

    def job_ids(self) -> list[str]:
        return [job["id"] for attempt in self.record["attempts"] for job in attempt["jobs"] if job["id"]]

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


def create_run(prefix: str, files: Mapping[str, str | bytes], record: dict[str, Any]) -> RunFolder:
    """A new folder `PREFIX_STAMP`, which appears whole or not at all, and already locked: enter its `lock` next."""
    import shutil

    parent, stamp = os.path.dirname(prefix), time.strftime("%Y%m%d-%H%M%S")
    draft = f"{parent}/.new-{os.urandom(6).hex()}"
    try:
        try:
            make_ignored(parent)
            os.mkdir(draft, 0o777 & ~record.get("closed", 0))
        except OSError as error:
            raise UsageError(error.strerror or "") from None
        for name, data in {**files, ".gitignore": IGNORE_ALL, RECORD: json.dumps(record, indent=1) + "\n"}.items():
            write_atomic(f"{draft}/{name}", data, file_mode(name, record))
        held = take_lock(draft)
        number = 1
        while True:
            folder = f"{prefix}_{stamp}" + (f"-{number}" if number > 1 else "")
            number += 1
            try:
                if not os.path.lexists(folder):
                    os.rename(draft, folder)
                    break
            except OSError as error:
                if not os.path.lexists(folder):
                    raise UsageError(f"cannot write {folder}: {error.strerror}") from None
    except UsageError as error:
        reason = str(error).rpartition(": ")[2]
        raise UsageError(f"cannot make a run folder in {parent}: {reason}. Nothing was started.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return RunFolder(folder, held)
