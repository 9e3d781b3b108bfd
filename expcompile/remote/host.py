"""A host, from the client's side. One request is one ssh session, in which `server.py` answers.

A request that may start a run has an id. The host notes it before it queues anything, so it can be sent again freely.
"""

import contextlib
import functools
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from expcompile.api.hosts import HOSTS, project_with_hosts
from expcompile.bundled import TEMPLATES
from expcompile.errors import HostUnreachableError, UsageError
from expcompile.phrases import one_line
from expcompile.remote import bundle
from expcompile.remote.memory import Memory, short_hash
from expcompile.remote.ssh import Connection, LinkLostError, Session, patience
from expcompile.remote.wire import Message

if TYPE_CHECKING:
    from expcompile.remote.project_files import ProjectFiles

Handler = Callable[[Message, Session], None]
_PAUSES = (0, 1, 3)  # before each new try, after the link dropped


class Sending(NamedTuple):
    """A request that needs the project. `named` are words that may be paths, and `asked` are those of `--send`."""

    named: Sequence[str] = ()
    asked: Sequence[str] = ()
    is_quiet: bool = False


class Answer(NamedTuple):
    value: Any
    started: list[dict[str, Any]]  # the facts of each run that the request started
    again: bool  # it had been carried out before, so `value` is lost


def project_root() -> str:
    from expcompile.snapshot.code_files import project_of

    root = project_with_hosts() or project_of(os.getcwd()) or os.getcwd()
    if root in ("/", os.path.realpath(os.path.expanduser("~"))) or os.stat(root).st_mode & 0o1000:
        raise UsageError(f"--on works on a project, and {root} is none; call it from your project's folder")
    return root


def known_hosts() -> list["Host"]:
    root = project_with_hosts()
    return [Host(name) for name in sorted(os.listdir(f"{root}/{HOSTS}")) if name[0] != "."] if root else []


def hosts_named(names: str) -> list["Host"]:
    return [Host(name) for name in dict.fromkeys(name.strip() for name in names.split(","))]


def to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class Host:
    def __init__(self, name: str) -> None:
        if not re.fullmatch(r"\w[\w.@+-]*", name):
            raise UsageError(f"`{one_line(name)}` is no host. Give a Host of your ssh config, or USER@HOST.")
        self.name, self.root, self.folder = name, project_root(), os.getcwd()
        self.memory, self.connection = Memory(self.root, name), Connection(name)
        self.notify: Callable[[str], None] = to_stderr

    def key_of(self, action: str, arguments: dict[str, Any]) -> str:
        return short_hash((action, arguments, self.folder))

    def ask(
        self,
        action: str,
        arguments: dict[str, Any],
        *,
        sending: Sending | None = None,
        may_prompt: bool = True,
        handler: Handler | None = None,
        tries_again: Callable[[], bool] = lambda: True,
    ) -> Any:
        """For a request that does no harm if it is carried out twice."""
        request = self._request(action, arguments, sending)
        return self._settle(self._persist(request, sending, may_prompt, handler, tries_again)).value

    def ask_once(
        self, action: str, arguments: dict[str, Any], sending: Sending, handler: Handler | None = None
    ) -> Answer:
        """For a request that may start a run."""
        self.connection.log_in(may_prompt=True)  # a mistyped host is not remembered
        earlier = self.memory.times_of(key := self.key_of(action, arguments))
        with self.memory.request(key) as id:
            request = self._request(action, arguments, sending) | {"id": id}
            try:
                answer = self._persist(request, sending, True, handler, lambda: True)
            except HostUnreachableError as error:
                ask = f"`expcompile status --on {self.name}` tells, and the same command again never doubles it"
                raise HostUnreachableError(f"{error}\nThe run may have started: {ask}.") from None
            if "started" not in answer:  # the host has not said what an earlier try did, so the id is kept
                raise answer["error"]
            self.memory.update({"run": facts} for facts in answer["started"])
        runs = " ".join(f"{self.name}:{facts['id']}" for facts in answer["started"])
        if answer.get("again") and not (answer["succeeded"] and answer["started"]):
            see = f"See what it started: expcompile status {runs}" if runs else "Its run has been deleted."
            raise UsageError(f"an earlier try of this command reached {self.name}, but did not end well. {see}")
        if answer.get("again") and id in earlier:
            files = self._files(sending._replace(is_quiet=True))[0].paths
            for name in (name for name, path in files.items() if os.path.getmtime(path) > earlier[id]):
                raise UsageError(
                    f"an earlier try of this command started {runs}, and {one_line(name)} has changed since.\n"
                    f"To run the change, type `expcompile cancel {runs}` and then this command again."
                )
        if answer.get("again"):
            self.notify(f"expcompile: an earlier try had reached {self.name} and started this; it is not started twice")
        return self._settle(answer)

    def _request(self, action: str, arguments: dict[str, Any], sending: Sending | None) -> dict[str, Any]:
        inside, typed = os.path.relpath(self.folder, self.root), os.environ.get("PWD", "")
        typed = os.path.normpath(f"{typed}/{os.path.relpath(self.root, self.folder)}")  # through links
        originals = [self.root, *[typed] * (os.path.realpath(typed) == self.root)]
        place = {"project": self.memory.project, "originals": originals, "folder": inside}
        options = {"sends": sending is not None, "id": None, "seconds": 2 * patience()}
        return {"action": action, "arguments": arguments, **place, **options}

    def _settle(self, answer: dict[str, Any]) -> Answer:
        if "error" in answer:
            raise answer["error"]
        return Answer(answer.get("value"), answer["started"], bool(answer.get("again")))

    def _persist(
        self,
        request: dict[str, Any],
        sending: Sending | None,
        may_prompt: bool,
        handler: Handler | None,
        tries_again: Callable[[], bool],
    ) -> dict[str, Any]:
        """Only the first try may prompt."""
        files = functools.cache(lambda: self._files(sending)) if sending else None
        try:
            return self._exchange(request, files, may_prompt, handler)
        except LinkLostError as error:
            failure: HostUnreachableError = error
        for pause in _PAUSES:
            if not tries_again():
                break
            time.sleep(pause)
            try:
                return self._exchange(request, files, False, handler)
            except HostUnreachableError as error:
                failure = error
        raise failure

    def _files(self, sending: Sending) -> tuple["ProjectFiles", Any]:
        from expcompile.remote.own_packages import own_packages
        from expcompile.remote.project_files import ProjectFiles
        from expcompile.snapshot.git import git_state

        packages = own_packages(self.root, self.memory.environments())
        files = ProjectFiles(self.root, self.folder, sending.named, self.memory.asked(sending.asked), packages)
        if files.compiled:
            lines = " ".join(shlex.quote(f"!{name}") for name in files.compiled)
            raise UsageError(
                f"your package {' and '.join(files.compiled)} has compiled code, so it cannot be sent, and the job "
                f"would use another copy. Nothing was started.\nInstall your version on {self.name}, and again after "
                f"each edit. Then type `printf '%s\\n' {lines} >> {shlex.quote(self.memory.send_list())}`."
            )
        self.memory.note_environments(one.environment for one in files.packages)
        for note in () if sending.is_quiet else files.notes(self.name):
            self.notify(f"expcompile: {note}")
        return files, git_state(self.root)

    def _session(self, may_prompt: bool, installer: str = "") -> contextlib.AbstractContextManager[Session]:
        script = re.sub(r"(?m)^ +|(^| +)# .*", "", (TEMPLATES / "remote/start.sh").read_text())
        script += f"log_in {bundle.version()} {shlex.quote(installer)}"
        return self.connection.session(script, may_prompt, patience() * (10 if installer else 2))

    def _exchange(
        self, request: dict[str, Any], files: Callable[[], Any] | None, may_prompt: bool, handler: Handler | None
    ) -> dict[str, Any]:
        for has_installed in (False, True):
            with self._session(may_prompt) as session:
                session.begin("request", request)
                if files:
                    files()  # while the host starts up
                if session.greeting().kind == "hello":
                    return self._converse(session, files, handler)
                if has_installed:
                    raise UsageError(f"expcompile does not start on {self.name}:\n{session.said().strip()}")
            self._install()
        raise AssertionError

    def _converse(self, session: Session, files: Callable[[], Any] | None, handler: Handler | None) -> dict[str, Any]:
        line = b""
        try:
            while (message := session.receive()).kind != "answer":
                if message.kind == "held" and files:
                    project, commit = files()
                    changes = project.changes(message.value)
                    if all(session.send(kind, value, body, flush=False) for kind, value, body in changes):
                        session.send("sent", {"commit": commit and list(commit), **project.about()})
                elif message.kind == "err":
                    *lines, line = (line + message.body).split(b"\n")
                    for text in lines:
                        self.notify(text.decode(errors="replace"))
                elif handler:
                    handler(message, session)
        except KeyboardInterrupt:
            session.send("interrupt")
            with contextlib.suppress(LinkLostError):
                session.receive()  # so that the word leaves before the session is closed
            raise
        if line:
            self.notify(line.decode(errors="replace"))
        return dict(message.value)

    def _install(self) -> None:
        self.notify(f"expcompile: bringing this version of expcompile to {self.name}")
        with self._session(False, (TEMPLATES / "remote/install.py").read_text()) as session:
            session.begin("archive", None, bundle.archive())
            answer = session.greeting()
            if answer.kind == "no-python":
                raise UsageError(
                    f"{self.name} has no Python 3.10 to 3.13 in its login shell ({answer.value}).\n"
                    "In your profile there, load one (`module load python`), or set EXPCOMPILE_PYTHON to its path."
                )
        if answer.value:
            fix = "EXPCOMPILE_REMOTE_DIR, set in your profile there, names another folder."
            raise UsageError(f"cannot put expcompile on {self.name}, in {answer.value}. Nothing was started.\n{fix}")
