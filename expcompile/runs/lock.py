"""Lets one command at a time change a run.

flock alone will not do: some cluster file systems lack it, and others honour it only within one machine. So the holder
also makes a link that names it. A link whose maker has died stays for good and the next number is used, since removing
it could remove a live one that has just taken its place.
"""

import contextlib
import fcntl
import os
import time
from typing import NamedTuple

from expcompile.errors import UsageError
from expcompile.schedulers.local.procfs import HOST, start_ticks


class Lock(NamedTuple):
    descriptor: int
    link: str  # its name within the run folder

    def release(self, folder: str) -> None:
        if self.link:
            with contextlib.suppress(OSError):
                os.unlink(f"{folder}/{self.link}")
        os.close(self.descriptor)


def take_lock(folder: str, what: str = "run") -> Lock:
    try:
        descriptor = os.open(f"{folder}/.lock", os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise UsageError(f"cannot write in {folder}: {error.strerror}") from None
    try:
        has_flock = False
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            has_flock = True
        return Lock(descriptor, _make_link(folder, has_flock, what))
    except BaseException:
        os.close(descriptor)
        raise


def _make_link(folder: str, has_flock: bool, what: str) -> str:
    while True:
        link, holder = _first_link(folder, has_flock)
        if holder and (host := holder.partition(" ")[0]) != HOST:
            fix = f"If that one has died, remove {folder}/{link}"
            raise UsageError(f"a command on {host} is changing this {what}. {fix}")
        if not holder:
            try:
                os.symlink(f"{HOST} {os.getpid()} {start_ticks(os.getpid())}", f"{folder}/{link}")
                return link
            except FileExistsError:
                pass
            except OSError:
                return ""  # a full disk must not keep a job from being cancelled
        time.sleep(0.05)


def _first_link(folder: str, has_flock: bool) -> tuple[str, str]:
    """The first link that is free or whose maker may live, and that maker."""
    number = 1
    while holder := _holder(f"{folder}/.lock.{number}"):
        host, _, process = holder.partition(" ")
        pid, _, ticks = process.partition(" ")
        lives = str(start_ticks(int(pid))) == ticks if host == HOST else not has_flock
        if lives:
            break
        if _holder(f"{folder}/.lock.{number}") == holder:  # or it let go before it ended
            number += 1
    return f".lock.{number}", holder


def _holder(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""


def is_locked(folder: str) -> bool:
    has_flock = True
    try:
        with open(f"{folder}/.lock", "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        has_flock = False
    return bool(_first_link(folder, has_flock)[1])
