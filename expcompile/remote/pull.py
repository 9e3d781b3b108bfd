"""Bringing a run's folder to the client. `serve_files` runs on the host, and `pull` on the client."""

import contextlib
import fcntl
import filecmp
import glob
import hashlib
import json
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from expcompile.errors import UsageError
from expcompile.files import make_ignored, read_text
from expcompile.phrases import counted, one_line, path_to_paste
from expcompile.remote.wire import BLOCK, Message, Wire
from expcompile.runs.change import OLD_OUTPUT

if TYPE_CHECKING:
    from expcompile.remote.host import Host
    from expcompile.remote.ssh import Session

LARGEST = 20 << 20
_CHECKPOINT = re.compile(
    r".*\.(pth?|ckpt|safetensors|bin|distcp|msgpack|gguf)|(.*/)?(checkpoints?|ckpts?)([-_]\w+)?/.*"
)
_LOG = re.compile(r"(.*/)?(log|ranks/\d+|slurm/[\d_]+)\.(out|err)")
_WANDB = r"offline-run-\d+_\d+-[\w-]+"
_PART = ".pulling"
_PULLED = ".pulled"  # a line for each file as it came, which tells it from one that was edited here


def _walk(folder: str, prefix: str) -> Iterator[tuple[str, str]]:
    for place, _, names in os.walk(folder):
        yield from ((f"{prefix}{place[len(folder) :]}/{name}".lstrip("/"), f"{place}/{name}") for name in names)


def _wandb_runs(logs: list[str], workdir: str) -> set[str]:
    """W&B writes beside the code unless it is told otherwise, and says where near a log's start or end."""
    found = set()
    for path in logs:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            text = file.read(BLOCK)
            file.seek(max(file.tell(), os.path.getsize(path) - BLOCK))
            text += file.read()
            found.update(re.findall(rf"(?:wandb sync|locally in) (?:\x1b\[[\d;]*m)*(.*?{_WANDB})", os.fsdecode(text)))
    return set(filter(os.path.isdir, (os.path.abspath(os.path.join(workdir, path)) for path in found)))


def _prefix_hash(file: IO[bytes], size: int) -> str:
    digest = hashlib.sha256()
    while block := file.read(min(BLOCK, size - file.tell())):
        digest.update(block)
    return digest.hexdigest()


def serve_files(client: Wire, folder: str, workdir: str, checkpoints: bool) -> None:
    paths = dict(_walk(folder, ""))
    for run in _wandb_runs([path for name, path in paths.items() if _LOG.fullmatch(name)], workdir):
        paths.update(() if run.startswith(f"{folder}/") else _walk(run, f"wandb/{os.path.basename(run)}"))
    listed, left = {}, {}
    for name, path in paths.items():
        with contextlib.suppress(OSError):
            if stat.S_ISREG((facts := os.stat(path)).st_mode) and not name.startswith((".lock", ".change/", _PULLED)):
                is_small = facts.st_size <= LARGEST or bool(re.fullmatch(rf".*{_WANDB}/[^/]*\.wandb", name))
                if checkpoints or _LOG.fullmatch(name) or (is_small and not _CHECKPOINT.fullmatch(name)):
                    listed[name] = [facts.st_size, int(facts.st_mtime), facts.st_mode & 0o777]
                else:
                    left[name] = facts.st_size
    olds = glob.glob(glob.escape(stem := f"{os.path.dirname(folder)}/{OLD_OUTPUT}/{os.path.basename(folder)}-") + "*")
    old = {number: list(dict(_walk(path, ""))) for path in olds if (number := path.removeprefix(stem)).isdigit()}
    client.send("listed", [listed, left, old])
    for name, (size, its_hash) in client.receive().value.items():
        with contextlib.suppress(FileNotFoundError), open(paths[name], "rb") as file:  # a job may have removed it
            facts = os.fstat(file.fileno())
            if _prefix_hash(file, size) != its_hash:
                file.seek(0)
            client.send("file", [name, file.tell(), int(facts.st_mtime)])
            while block := file.read(max(0, min(BLOCK, facts.st_size - file.tell()))):
                client.send("block", None, block)
            client.send("end")


def _facts(path: str) -> list[float]:
    return [os.path.getsize(path), os.path.getmtime(path)] if os.path.isfile(path) else []


class _Receiver:
    """A file grows under another name, and a later pull goes on from what that, or an older version, holds."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.listed: dict[str, Any] = {}
        self.left: dict[str, int] = {}
        self.count = self.size = 0
        self.file: IO[bytes] | None = None
        self.notes: dict[str, str] = {}
        self.pulled: dict[str, list[float]] = {}
        for line in (read_text(f"{folder}/{_PULLED}") or "").splitlines():
            with contextlib.suppress(ValueError):  # cut short by a full disk
                self.pulled.update(json.loads(line))

    def _place(self, name: str) -> str:
        path = f"{self.folder}/{name}"
        if "\0" in name or any(os.path.realpath(place) != place for place in (path, path + _PART)):
            raise UsageError(f"{one_line(name)} would lie outside {self.folder}, or behind a link; it was not pulled")
        return path

    def _put_aside(self, place: str, moved: set[str]) -> None:
        """As the host did for work that started clean. Or the old results would pass for those of the new values."""
        if place in self.pulled:
            return
        for name in list(self.pulled):
            if (name in moved or not (name in self.listed or name in self.left)) and _facts(path := self._place(name)):
                os.makedirs(os.path.dirname(target := self._place(f"{place}/{name}")), exist_ok=True)
                os.rename(path, target)
                self.notes[place] = "holds what was pulled of work that has since started clean"
        self._note(place, [])

    def _note(self, name: str, facts: list[float]) -> None:
        self.pulled[name] = facts
        with open(self._place(_PULLED), "a") as file:
            file.write(f"\n{json.dumps({name: facts})}")

    def _wanted(self) -> Iterator[tuple[str, tuple[int, str]]]:
        for name, (size, changed, _) in self.listed.items():
            path = self._place(name)
            if (here := _facts(path)) == [size, changed]:
                continue
            if here and self.pulled.get(name) == [size, changed]:
                self.notes[name] = "was changed here, and stays as it is. Delete it to get the host's again"
                continue
            with open(next(filter(os.path.isfile, (path + _PART, path)), os.devnull), "rb") as file:
                its_hash = _prefix_hash(file, size)
                yield name, (file.tell(), its_hash)

    def take(self, message: Message, session: "Session") -> None:
        if message.kind == "listed":
            self.close()
            self.listed, self.left, old = message.value
            for number in sorted(map(int, old)):
                self._put_aside(f"{OLD_OUTPUT}/{number}", set(old[str(number)]))
            session.send("wanted", dict(self._wanted()))
        elif message.kind == "file":
            self.name, offset, self.time = message.value
            self.path, mode = self._place(self.name), self.listed[self.name][2] & 0o777 | 0o600
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            if offset and not os.path.exists(self.path + _PART):
                shutil.copy(self.path, self.path + _PART)
            self.file = os.fdopen(os.open(self.path + _PART, os.O_WRONLY | os.O_CREAT | os.O_APPEND, mode), "ab")
            self.file.truncate(offset)
        elif message.kind == "block" and self.file:
            self.size += self.file.write(message.body)
        elif message.kind == "end":
            self.close()
            os.utime(self.path + _PART, (self.time, self.time))
            self._keep_own_version()
            os.replace(self.path + _PART, self.path)
            self._note(self.name, _facts(self.path))
            self.count += 1

    def _keep_own_version(self) -> None:
        if _facts(self.path) not in ([], self.pulled.get(self.name)) and not filecmp.cmp(self.path, self.path + _PART):
            stem, ending = os.path.splitext(self.path)
            kept = f"{stem}.mine-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}{ending}"
            os.rename(self.path, kept)
            self.notes[self.name] = f"was changed here and on the host. Your version is now {os.path.basename(kept)}"

    def close(self) -> None:
        if self.file:
            self.file.close()
        self.file = None


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def pull(host: "Host", source: str, target: Path, checkpoints: bool, notify: Callable[[str], None]) -> Path:
    make_ignored(str(target.parent.parent))
    target.mkdir(0o700, parents=True, exist_ok=True)
    with contextlib.closing(_Receiver(os.path.realpath(target))) as got, open(target / ".lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            host.ask("pull", {"folder": source, "checkpoints": checkpoints}, handler=got.take)
        finally:
            for name, note in got.notes.items():
                notify(f"{one_line(name)} {one_line(note)}")
    notify(f"pulled {counted(got.count, 'file')} ({_megabytes(got.size)})" if got.count else "nothing new to pull")
    if got.left:
        names = ", ".join(map(one_line, sorted(got.left)[:3])) + (", ..." if len(got.left) > 3 else "")
        what = f"{counted(len(got.left), 'file')} ({_megabytes(sum(got.left.values()))})"
        notify(f"left {what} on {host.name}: {names}. --checkpoints brings checkpoints and large files.")
    offline = sorted({found[0] for name in got.listed if (found := re.match(rf"(.*/)?{_WANDB}(?=/)", name))})
    if offline:
        paths = " ".join(path_to_paste(os.path.relpath(target / name)) for name in offline)
        notify(f"to upload the offline W&B runs: wandb sync {paths}")
    return target
