"""A change to a run's folder that happens whole or not at all.

New files are written aside first, so a full disk stops the change before it begins. The rest is renames, listed
beforehand in a journal from which the next command undoes them if this one is killed.
"""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterable, Sequence

from expcompile.errors import UsageError
from expcompile.files import read_text, write_atomic
from expcompile.runs.folder import (
    CANCELLED,
    CLAIM,
    EXIT_UNKNOWN,
    RECORD,
    STATUS,
    RunFolder,
    file_mode,
    reason_of,
    write_record,
)

OLD_OUTPUT = ".old"  # beside the run folders
_LEFT_BY_AN_ATTEMPT = (STATUS, "log.out", "log.err", "ranks", "stacks.txt", CANCELLED, CLAIM, EXIT_UNKNOWN, ".created")
_STAGING = ".change"
_JOURNAL = f"{_STAGING}/journal.json"
_DONE = f"{_STAGING}/done.json"
_OLD_RECORD = f"{_STAGING}/old-record.json"


class FolderChange:
    """Nothing happens until `apply`, which also saves the run's record. Call that with the run's lock held."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self._attempt = len(run.record.attempts)
        self._aside: dict[str, dict[str, None]] = {}  # names, by the folder that holds them
        self._moves: dict[str, str] = {}
        self._files: dict[str, str | bytes] = {}
        self.made: list[str] = []  # folders elsewhere, which only this change needs

    def set_aside(self, folders: Iterable[str], names: Sequence[str] = _LEFT_BY_AN_ATTEMPT) -> None:
        """Moves these into each folder's `attempts/N`."""
        for folder in filter(os.path.isdir, folders):
            found = dict.fromkeys(name for name in names if os.path.lexists(f"{folder}/{name}"))
            self._aside.setdefault(os.path.relpath(folder, self.run.folder), {}).update(found)

    def move(self, path: str, target: str) -> None:
        """Both are given from the run folder. Nothing within a folder that moves is set aside on its own."""
        if os.path.lexists(f"{self.run.folder}/{path}"):
            self._moves[path] = target

    def _is_moved(self, path: str) -> bool:
        parts = os.path.normpath(path).split("/")
        return any("/".join(parts[:end]) in self._moves for end in range(1, len(parts) + 1))

    def write(self, name: str, data: str | bytes) -> None:
        self.set_aside([self.run.folder], [name])
        self._files[name] = data

    def text_of(self, name: str) -> str:
        """As it will be."""
        return os.fsdecode(self._files.get(name) or read_text(f"{self.run.folder}/{name}") or "")

    def apply(self, check: Callable[[], None]) -> None:
        """`check` may refuse. It runs once `attempts/N` is there, which keeps that attempt's jobs from starting."""
        root = self.run.folder
        try:
            folders, moves = self._prepare()
            write_atomic(f"{root}/{_JOURNAL}", json.dumps({"folders": folders, "moves": moves}))
            for folder in folders:
                is_shared = folder == f"../{OLD_OUTPUT}"  # the others are as closed as the run folder
                os.mkdir(f"{root}/{folder}", 0o777 if is_shared else os.stat(root).st_mode & 0o777)
            check()
            for source, target in moves:
                os.rename(f"{root}/{source}", f"{root}/{target}")
            os.replace(f"{root}/{_STAGING}/{RECORD}", f"{root}/{RECORD}")
            os.rename(f"{root}/{_JOURNAL}", f"{root}/{_DONE}")
        except BaseException as error:
            self.undo()
            if isinstance(error, OSError) or str(error).startswith("cannot write"):
                raise UsageError(f"cannot write in {root}: {reason_of(error)}. The run is as it was.") from None
            raise

    def undo(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.rename(f"{self.run.folder}/{_DONE}", f"{self.run.folder}/{_JOURNAL}")
        clear_up(self.run.folder)
        for folder in self.made:
            _remove(folder)
        self.run.reload()

    def _prepare(self) -> tuple[list[str], list[tuple[str, str]]]:
        """Writes the new files, and gives the folders to make and the renames, relative to the run folder."""
        root, is_new_attempt = self.run.folder, len(self.run.record.attempts) > self._attempt
        moves, targets = list(self._moves.items()), []
        for folder, listed in self._aside.items():
            names = [name for name in listed if not self._is_moved(f"{folder}/{name}")]
            if names or (folder == "." and is_new_attempt):
                # The run's own `attempts/N` would stop the jobs of an attempt that goes on.
                number = 1 if is_new_attempt or folder != "." else 2
                archive = f"{folder}/attempts/{self._attempt}" + (f".{number}" if number > 1 else "")
                # A sweep's point can be retried several times within one attempt.
                while any(os.path.lexists(f"{root}/{archive}/{name}") for name in names):
                    archive = f"{folder}/attempts/{self._attempt}.{(number := number + 1)}"
                moves += [(f"{folder}/{name}", f"{archive}/{name}") for name in names]
                targets.append(archive)
        moves.sort(key=lambda move: -os.path.normpath(move[0]).count("/"))  # what is within a folder, before the folder
        write_atomic(f"{root}/{_OLD_RECORD}", read_text(f"{root}/{RECORD}") or "", file_mode(RECORD, self.run.record))
        write_record(f"{root}/{_STAGING}/{RECORD}", self.run.record)
        for number, (name, data) in enumerate(self._files.items()):
            write_atomic(f"{root}/{_STAGING}/{number}", data, file_mode(name, self.run.record))
            moves.append((f"{_STAGING}/{number}", name))
        missing = set()
        for folder in {os.path.normpath(path) for path in (*targets, *(os.path.dirname(to) for _, to in moves))}:
            while folder and folder not in missing and not os.path.isdir(f"{root}/{folder}"):
                missing.add(folder)
                folder = os.path.dirname(folder)
        return sorted(missing), moves


def is_half_done(folder: str) -> bool:
    return os.path.exists(f"{folder}/{_JOURNAL}")


def await_change(run: RunFolder) -> None:
    """For readers: waits for a change that is under way, and undoes one whose command has died."""
    if not is_half_done(run.folder):
        return
    for _ in range(100):  # its command keeps the lock while it goes on to call sbatch
        if is_half_done(run.folder) and run.is_locked():
            time.sleep(0.02)
    if is_half_done(run.folder):
        with run.lock():
            clear_up(run.folder)
    run.reload()


def clear_up(root: str) -> None:
    """Undoes a change that is half done, and drops what is left of a whole one. Call it with the lock held."""
    if not os.path.exists(f"{root}/{_STAGING}"):
        return
    if text := read_text(f"{root}/{_JOURNAL}"):
        journal = json.loads(text)
        with contextlib.suppress(FileNotFoundError):
            os.replace(f"{root}/{_OLD_RECORD}", f"{root}/{RECORD}")
        for source, target in reversed(journal["moves"]):
            if not (source.startswith(_STAGING) and os.path.lexists(f"{root}/{source}")):
                with contextlib.suppress(OSError):  # it was not moved
                    os.replace(f"{root}/{target}", f"{root}/{source}")
        for folder in reversed(journal["folders"]):
            with contextlib.suppress(OSError):
                os.rmdir(f"{root}/{folder}")
        os.unlink(f"{root}/{_JOURNAL}")
    _remove(f"{root}/{_STAGING}")


def _remove(folder: str) -> None:
    import shutil  # `status` seldom gets here

    shutil.rmtree(folder, ignore_errors=True)
