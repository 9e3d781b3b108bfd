"""A run's folder, which is the whole truth about the run."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from expcompile.errors import ExpcompileError, UsageError
from expcompile.plan.unit import RECORD_FORMAT, Unit

RECORD = "record.json"
STATUS = "status.txt"
UNITS = "units.tsv"
_REQUIRED: dict[str, Any] = {"name": str, "kind": str, "created": (int, float), "parts": list, "attempts": list}


class DamagedRunError(ExpcompileError):
    """A run's record cannot be read."""


def read_text(path: str) -> str | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="surrogateescape")
    except OSError:
        return None


def write_whole(path: str | Path, data: str | bytes, mode: int = 0o666) -> None:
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


def read_status(folder: str) -> dict[str, str]:
    """What a unit wrote about itself; empty if it has not started."""
    lines = (read_text(f"{folder}/{STATUS}") or "").split("\n")
    return {key: value for key, _, value in (line.partition("=") for line in lines) if value}


class Run:
    def __init__(self, folder: str | Path, held_lock: int | None = None) -> None:
        self._held_lock = held_lock
        self.folder = os.path.abspath(folder)
        self.record = self._read()

    @property
    def path(self) -> Path:
        return Path(self.folder)

    @property
    def id(self) -> str:
        return os.path.basename(self.folder)

    @property
    def attempt(self) -> dict[str, Any]:
        return self.record["attempts"][-1]  # type: ignore[no-any-return]

    def _read(self) -> dict[str, Any]:
        try:
            record = json.loads(read_text(f"{self.folder}/{RECORD}") or "")
            if record["format"] > RECORD_FORMAT:
                raise DamagedRunError(f"{self.folder}: a newer expcompile wrote this run (format {record['format']})")
            if not all(isinstance(record[key], kind) for key, kind in _REQUIRED.items()):
                raise ValueError
            for job in record["attempts"][-1]["jobs"]:
                record["parts"][job["part"]]["pack"], job["id"], job["table"], record["attempts"][-1]["where"]
        except (ValueError, LookupError, TypeError):
            raise DamagedRunError(f"{self.folder}/{RECORD} is missing or damaged") from None
        return record  # type: ignore[no-any-return]

    def reload(self) -> Run:
        self.record = self._read()
        return self

    def save(self) -> None:
        write_whole(f"{self.folder}/{RECORD}", json.dumps(self.record, indent=1) + "\n")

    def units(self, table: str = UNITS) -> list[Unit]:
        if self.record["kind"] == "single":
            return []
        try:
            return [Unit.from_row(row) for row in read_text(f"{self.folder}/{table}").split("\n") if row]  # type: ignore[union-attr]
        except (AttributeError, ValueError):
            raise DamagedRunError(f"{self.folder}/{table} is missing or damaged") from None

    def job_ids(self) -> list[str]:
        return [job["id"] for attempt in self.record["attempts"] for job in attempt["jobs"] if job["id"]]

    @contextlib.contextmanager
    def lock(self) -> Iterator[int]:
        """Held while the run is being started. sbatch inherits it, so it outlasts a submitter that is killed."""
        descriptor, self._held_lock = self._held_lock or _take_lock(self.folder), None
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def is_locked(self) -> bool:
        try:
            with open(f"{self.folder}/.lock", "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False


def _take_lock(folder: str) -> int:
    try:
        descriptor = os.open(f"{folder}/.lock", os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise UsageError(f"cannot write in {folder}: {error.strerror}") from None
    with contextlib.suppress(OSError):  # some cluster file systems have no locks
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def create_run(prefix: str, files: Mapping[str, str | bytes], record: dict[str, Any]) -> Run:
    """A new folder `PREFIX_STAMP`, which appears whole or not at all, and already locked: enter its `lock` next."""
    import shutil

    parent, stamp = os.path.dirname(prefix), time.strftime("%Y%m%d-%H%M%S")
    draft = f"{parent}/.new-{os.urandom(6).hex()}"
    try:
        for name, data in {**files, RECORD: json.dumps(record, indent=1) + "\n"}.items():
            write_whole(f"{draft}/{name}", data, 0o777 if name.endswith(".sh") else 0o666)
        held = _take_lock(draft)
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
    return Run(folder, held)
