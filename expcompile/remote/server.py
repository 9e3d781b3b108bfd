"""Runs on the host, in a login shell, and answers one request. Nothing of it outlives that request."""

import contextlib
import importlib
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from expcompile.errors import ExpcompileError, UsageError
from expcompile.phrases import say
from expcompile.remote import actions
from expcompile.remote.journal import Journal
from expcompile.remote.mirror import Mirror
from expcompile.remote.readers import Readers
from expcompile.remote.wire import BLOCK, Wire
from expcompile.runs import control
from expcompile.runs.folder import RunFolder
from expcompile.runs.lock import is_locked, take_lock


class _Client(Wire):
    """Sending never fails: a command that has begun to submit must go on when the link drops."""

    _lock = threading.Lock()

    def send(self, kind: str, value: Any = None, body: bytes = b"", flush: bool = True) -> None:
        with self._lock:
            try:
                super().send(kind, value, body, flush)
            except OSError:
                if kind == "block":  # of a pull
                    raise EOFError from None


class _Output(io.RawIOBase):
    def __init__(self, client: Wire, kind: str) -> None:
        self.client, self.kind = client, kind

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 2

    def write(self, data: Any) -> int:
        self.client.send(self.kind, None, block := bytes(data[:BLOCK]))
        return len(block)


@contextlib.contextmanager
def _connected() -> Iterator[Wire]:
    """Takes the link for itself. What this process and its children print becomes messages."""
    client = _Client(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    printed, sink = os.pipe()
    for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (sink, 1), (sink, 2)):
        os.dup2(source, target)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.BufferedWriter(_Output(client, kind)), "utf-8", "surrogateescape", line_buffering=True)
        for kind in ("out", "err")
    )

    def relay() -> None:
        while block := os.read(printed, BLOCK):
            client.send("err", None, block)

    def tick() -> None:
        while True:
            time.sleep(1)
            client.send("tick")

    client.send("hello")
    threading.Thread(target=tick, daemon=True).start()
    (relaying := threading.Thread(target=relay, daemon=True)).start()
    try:
        yield client
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os.close(sink)
        for descriptor in (1, 2):
            os.dup2(0, descriptor)
        relaying.join(1)


def _listen(client: Wire, must_finish: bool) -> None:
    """For Ctrl-C, or for the end of the link."""
    try:
        client.receive()
    except (EOFError, OSError):
        if must_finish:
            return
    os.kill(os.getpid(), signal.SIGINT)


def _answer(client: Wire, request: dict[str, Any]) -> dict[str, Any]:
    mirror = Mirror(os.path.realpath(f"{sys.prefix}/../../projects/{request['project']}"), request["originals"])
    home = os.path.dirname(mirror.folder)
    journal, id = Journal(home), request["id"]
    with contextlib.ExitStack() as held:
        folder = os.path.normpath(f"{mirror.folder}/{request['folder']}")
        if request["sends"]:
            os.makedirs(mirror.folder, exist_ok=True)
            if is_locked(home):
                say("waiting for another command of this project to finish its start")
            # Held until the job has its snapshot, so that another submission cannot change the code under it.
            held.callback(take_lock(home).release, home)
            if id and (earlier := journal.runs_of(id)):
                return {"started": actions.about(earlier), "again": True, "succeeded": journal.has_succeeded(id)}
            mirror.offer(client)
            importlib.import_module("expcompile.api.experiment")  # while the client's reply is on its way
            mirror.update(client, request["seconds"], Readers(journal, mirror.folder).refuse_change)
            mirror.refuse_two_profiles()
        mirror.enter()
        with contextlib.suppress(OSError):
            os.makedirs(folder, exist_ok=True)
        os.chdir(folder if request["sends"] or os.path.isdir(folder) else "/")
        os.environ["PWD"] = os.getcwd()
        started: list[str] = []

        def note_start(run: str) -> None:
            if not started:
                journal.claim(id)
            journal.note(id, run=run, at=time.time(), in_place=not RunFolder(run).record.snapshot)
            started.append(run)

        control.before_launch += [note_start] * bool(id)
        if request["action"] != "pull":  # which reads the link itself
            threading.Thread(target=_listen, args=(client, bool(id)), daemon=True).start()
        try:
            arguments = mirror.mapped(request["arguments"])
            answer = {"value": getattr(actions.Actions(client, journal), request["action"])(**arguments)}
        except ExpcompileError as error:
            answer = {"error": error}
        if started and "error" not in answer and not (request["action"] == "command" and answer["value"]):
            with contextlib.suppress(UsageError):
                journal.note(id, succeeded=True)
        return {**answer, "started": actions.about(started)}


def serve() -> None:
    for number in (signal.SIGINT, signal.SIGALRM):
        signal.signal(number, signal.default_int_handler)
    signal.signal(signal.SIGHUP, lambda *_: None)
    with contextlib.suppress(OSError):
        os.utime(sys.prefix)  # the installer removes the versions that nobody uses
    with _connected() as client:
        try:
            answer = _answer(client, client.receive().value)
        except (EOFError, KeyboardInterrupt):
            return
        except ExpcompileError as error:
            answer = {"error": error}
        except Exception as error:
            answer = {"error": UsageError(str(error) if isinstance(error, OSError) else f"internal error: {error!r}")}
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        client.send("answer", answer)
    except UsageError as error:
        client.send("answer", {"error": error})


if __name__ == "__main__":
    serve()
    os._exit(0)  # a thread may be reading the link
