"""What the client remembers of a host, in the project's `outputs/.hosts/HOST/`. The truth is on the host."""

import contextlib
import fcntl
import glob
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

from expcompile.api.hosts import HOSTS
from expcompile.errors import UsageError
from expcompile.files import make_ignored, read_text, write_atomic


def short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:10]


def _take(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


class Memory:
    def __init__(self, root: str, host: str) -> None:
        self.root, self.folder = root, f"{root}/{HOSTS}/{host}"
        # The copy keeps its name when the project moves, since its runs lie in it.
        new = re.sub(r"(?a)[^\w-]", "_", os.path.basename(root))[:40] + f"-{short_hash(root)}/{os.path.basename(root)}"
        self.project = (read_text(f"{self.folder}/project.txt") or new).removesuffix("\n")

    def _create(self) -> None:
        if not os.path.exists(f"{self.folder}/project.txt"):
            make_ignored(f"{self.root}/outputs")
            make_ignored(os.path.dirname(self.folder))
            os.makedirs(self.folder, 0o700, exist_ok=True)
            write_atomic(f"{self.folder}/project.txt", f"{self.project}\n")

    def runs(self) -> dict[str, dict[str, Any]]:
        """By folder: the `run`, and its last status with the time when that was `seen`."""
        try:
            return dict(json.loads(read_text(f"{self.folder}/runs.json") or "{}"))
        except ValueError:
            return {}

    def update(self, entries: Iterable[dict[str, Any]], gone: Iterable[str] = ()) -> None:
        new, gone = {entry["run"]["folder"]: entry for entry in entries}, set(gone)
        if new or gone:
            with contextlib.suppress(OSError, UsageError):  # the next `status` finds them again
                self._create()
                with open(f"{self.folder}/.lock", "a") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    kept = {folder: entry for folder, entry in self.runs().items() if folder not in gone}
                    write_atomic(f"{self.folder}/runs.json", json.dumps(kept | new))

    def send_list(self) -> str:
        """The file to which the user can add lines."""
        self._create()
        return f"{self.folder}/send.txt"

    def asked(self, more: Iterable[str]) -> list[str]:
        """What `--send` has named, now or earlier."""
        earlier = (read_text(f"{self.folder}/send.txt") or "").splitlines()
        names = dict.fromkeys(filter(None, earlier))
        for given in more:
            folder, name = os.path.split(os.path.abspath(given))
            path = os.path.join(os.path.realpath(folder), name)
            if not path.startswith(f"{self.root}/") or not os.path.exists(path):
                raise UsageError(f"--send {given}: there is no such file or folder within the project, {self.root}")
            names[path[len(self.root) + 1 :]] = None
        if list(names) != earlier:
            write_atomic(self.send_list(), "".join(f"{name}\n" for name in names))
        return list(names)

    def environments(self) -> list[str]:
        """Those from which packages were sent. The next command may come from a shell that has none active."""
        return (read_text(f"{self.folder}/environments.txt") or "").splitlines()

    def note_environments(self, prefixes: Iterable[str]) -> None:
        if (now := sorted(set(filter(None, prefixes)))) != self.environments():
            self._create()
            write_atomic(f"{self.folder}/environments.txt", "".join(f"{prefix}\n" for prefix in now))

    def unanswered(self, key: str = "*") -> list[str]:
        """The requests to start something whose answer has not come."""
        return sorted(glob.glob(f"{glob.escape(self.folder)}/{key}-*.unanswered"))

    def times_of(self, key: str) -> dict[str, float]:
        """When each of those with this key was first sent, by its id."""
        times = {}
        for path in self.unanswered(key):
            with contextlib.suppress(FileNotFoundError):  # its answer has just come
                times[os.path.basename(path).partition(".")[0]] = os.path.getmtime(path)
        return times

    @contextlib.contextmanager
    def request(self, key: str) -> Iterator[str]:
        """Gives a request its id: that of an equal one that never got its answer, or a new one.

        The id is dropped when the block ends well. While its command lives, no other takes it.
        """
        self._create()
        for path in (*self.unanswered(key), f"{self.folder}/{key}-{os.urandom(8).hex()}.unanswered"):
            with open(path, "a") as file:
                if _take(file):
                    yield os.path.basename(path).partition(".")[0]
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(path)
                    return
        yield os.urandom(8).hex()  # an equal command took the new id in that instant

    def forget(self, requests: Iterable[str]) -> None:
        for path in requests:
            with contextlib.suppress(OSError), open(path) as file:
                if _take(file):
                    os.unlink(path)
