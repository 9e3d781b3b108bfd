"""The system's ssh, with the user's config. One login is shared by all commands, and a session never makes another."""

import contextlib
import fcntl
import functools
import hashlib
import os
import re
import socket
import stat
import subprocess
import sys
import tempfile
import time

from expcompile.errors import HostUnreachableError, UsageError
from expcompile.files import read_text, write_atomic
from expcompile.phrases import one_line
from expcompile.remote.wire import Message, Wire

_IDENTITY = ("user", "hostname", "port", "proxyjump", "proxycommand")
_LONGEST_FOLDER = 60  # a socket's path has 104 bytes on macOS, and ssh adds 17 to it while it logs in
_NEEDS_A_PERSON = re.compile(r"Permission denied|Host key verification|authentication failures|no login in")
_NO_MORE_SESSIONS = re.compile(r"Session open refused|session request failed")
# What the user's config has for a shell at a terminal does not apply.
_PLAIN = ("-T", "-oRemoteCommand=none", "-oClearAllForwardings=yes", "-oPermitLocalCommand=no")


class LinkLostError(HostUnreachableError):
    """A session ended, or fell silent, before its answer."""


def patience() -> float:
    """After how many seconds of silence a link counts as dead."""
    text = os.environ.get("EXPCOMPILE_SSH_TIMEOUT") or "30"
    if not re.fullmatch(r"0*[1-9][0-9]{0,4}", text):
        raise UsageError(f"EXPCOMPILE_SSH_TIMEOUT is `{text}`, but must be a whole number of seconds above zero")
    return float(text)


def _socket_folder() -> str:
    name = f"expcompile-{os.getuid()}"
    folder = os.path.join(os.environ.get("XDG_RUNTIME_DIR") or "/tmp", name)
    if not (re.fullmatch(rf"(?a)/[\w./-]{{1,{_LONGEST_FOLDER}}}", folder) and os.access(folder[: -len(name)], os.W_OK)):
        folder = f"/tmp/{name}"
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    facts = os.lstat(folder)
    if not stat.S_ISDIR(facts.st_mode) or facts.st_uid != os.getuid() or facts.st_mode & 0o077:
        raise UsageError(f"{folder} is not yours alone, so it cannot hold a login. Set XDG_RUNTIME_DIR to your own.")
    return folder


def _is_listening(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
        probe.settimeout(1)
        return probe.connect_ex(path) == 0
    return False


def _last_words(text: str) -> str:
    return "; ".join(one_line(line).strip() for line in text.strip().splitlines()[-3:])


class Connection:
    def __init__(self, host: str) -> None:
        self.host = host

    @functools.cached_property
    def _config(self) -> dict[str, str]:
        try:
            done = subprocess.run(["ssh", "-G", *_PLAIN, self.host], capture_output=True, stdin=subprocess.DEVNULL)
        except FileNotFoundError:
            raise UsageError("--on needs OpenSSH's `ssh`, which is not on the PATH") from None
        if done.returncode:
            raise HostUnreachableError(f"{self.host} is out of reach: {_last_words(os.fsdecode(done.stderr))}")
        return dict(line.partition(" ")[::2] for line in os.fsdecode(done.stdout).splitlines())

    @functools.cached_property
    def _own(self) -> str:
        identity = ascii([self._config.get(key) for key in _IDENTITY])
        return f"{_socket_folder()}/{hashlib.sha256(identity.encode()).hexdigest()[:16]}"

    def log_in(self, may_prompt: bool) -> list[str]:
        """Gives an ssh command that uses our shared login, or the user's own. It fails rather than log in."""
        paths = (self._own, self._config.get("controlpath", ""))
        with open(f"{self._own}.login", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            path = next(filter(_is_listening, filter(None, paths)), None) or self._new_login(may_prompt)
        shared = ("-S", path.replace("%", "%%"), "-oControlMaster=no", "-oProxyCommand=false", "-oLogLevel=ERROR")
        return ["ssh", *_PLAIN, *shared]

    def _new_login(self, may_prompt: bool) -> str:
        refused, seconds = f"{self._own}.refused", max(1, round(patience() / 3))
        hint = f"`expcompile status --on {self.host}` logs in"
        if not may_prompt and os.path.exists(refused):  # sites ban those who keep failing
            raise HostUnreachableError(f"{self.host} is out of reach: {read_text(refused)} {hint}")
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._own)
        command = ["ssh", *_PLAIN, "-fN", "-S", self._own, "-oControlMaster=yes", "-oControlPersist=4h"]
        command += [f"-oServerAliveInterval={seconds}", "-oServerAliveCountMax=3"]
        command += [] if may_prompt else ["-oBatchMode=yes", "-oLogLevel=ERROR"]
        command += [f"-oConnectTimeout={seconds}"] * (not may_prompt and self._config.get("connecttimeout") == "none")
        with tempfile.TemporaryFile() as errors:  # a pipe would stay open for as long as the login does
            try:
                status = subprocess.run(
                    [*command, self.host],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=None if may_prompt and os.isatty(2) and sys.stderr.isatty() else errors,
                    # BatchMode does not reach a jump host's ssh, so that is left with no way to ask.
                    env=None if may_prompt else {**os.environ, "SSH_ASKPASS_REQUIRE": "never", "DISPLAY": ""},
                    start_new_session=not may_prompt,
                    timeout=None if may_prompt else 2 * patience(),
                ).returncode
                errors.seek(0)
                said = _last_words(os.fsdecode(errors.read())) or "ssh could not log in"
            except subprocess.TimeoutExpired as expired:
                status, said = 1, f"no login in {expired.timeout:g} s."
        if not status:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(refused)
            return self._own
        if _NEEDS_A_PERSON.search(said):
            write_atomic(refused, said, 0o600)
            said += "" if may_prompt else f" {hint}"
        raise HostUnreachableError(f"{self.host} is out of reach: {said}")

    def is_wanted(self) -> bool:
        """Whether another command waits for a session, since the host allows no more of them."""
        with open(f"{self._own}.turn", "a") as turn:
            try:
                fcntl.flock(turn, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def session(self, script: str, may_prompt: bool, seconds: float) -> contextlib.closing["Session"]:
        """The script goes in the command, since input takes a round trip more. No login shell minds these escapes."""
        escaped = re.sub(rb"[^\w /.,=-]", lambda found: b"\\x%02x" % found[0][0], script.encode()).decode()
        command = f"""exec bash --norc -c 'eval "$(printf %b "{escaped}")"'"""
        ssh = [*self.log_in(may_prompt), self.host, command]
        return contextlib.closing(Session(self.host, ssh, seconds, f"{self._own}.turn"))


class Session:
    """One command on the host. Any failure of the link raises `LinkLostError`."""

    def __init__(self, host: str, command: list[str], seconds: float, turn: str) -> None:
        """`turn` is the lock that is held by whoever waits for a session."""
        self._host, self._command, self._seconds, self._turn = host, command, seconds, turn
        self._open = contextlib.ExitStack()

    def begin(self, kind: str, value: object, body: bytes = b"") -> None:
        """Sends the first message, without waiting for the host."""
        self._first = kind, value, body
        with open(self._turn, "a") as turn:
            fcntl.flock(turn, fcntl.LOCK_SH)
        self._start()

    def _start(self) -> None:
        self.close()
        ours, theirs = socket.socketpair()  # unlike a pipe, it has a time limit
        self._errors = self._open.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with theirs:  # in a session of its own, so that Ctrl-C is ours to pass on
            self._ssh = subprocess.Popen(
                self._command,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._errors,
                start_new_session=True,
            )
        self._open.callback(self._ssh.wait)
        self._open.callback(self._ssh.kill)
        ours.settimeout(self._seconds)
        self._wire = Wire(ours.makefile("rb"), ours.makefile("wb"))
        for part in (ours, self._wire.source, self._wire.target):
            self._open.enter_context(contextlib.suppress(OSError))
            self._open.enter_context(part)
        self.send(*self._first)

    def greeting(self) -> Message:
        """The first answer. If the host allows no more sessions, this waits for its turn."""
        deadline = time.monotonic() + self._seconds
        with open(self._turn, "a") as turn:
            while True:
                try:
                    return self.receive()
                except LinkLostError as error:
                    if not _NO_MORE_SESSIONS.search(self.said()):
                        raise
                    if time.monotonic() > deadline:
                        why = "it allows no more sessions on one login (MaxSessions), and another command keeps its own"
                        raise HostUnreachableError(f"{self._host} is out of reach: {why}") from error
                fcntl.flock(turn, fcntl.LOCK_EX)
                time.sleep(0.2)
                self._start()

    def send(self, kind: str, value: object = None, body: bytes = b"", flush: bool = True) -> bool:
        """False if the host has stopped listening. Its reason may yet be received."""
        try:
            self._wire.send(kind, value, body, flush)
        except OSError:
            return False
        return True

    def receive(self) -> Message:
        try:
            return self._wire.receive()
        except TimeoutError:
            raise LinkLostError(f"{self._host} is out of reach: no answer in {self._seconds:g} s") from None
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._ssh.wait(2)
            why = "the link dropped" if self._ssh.returncode == 255 else _last_words(self.said()) or "the session ended"
            raise LinkLostError(f"{self._host} is out of reach: {why}") from None

    def said(self) -> str:
        """By the login shell and by ssh."""
        return os.fsdecode(self._wire.chatter + os.pread(self._errors.fileno(), 1 << 16, 0))

    def close(self) -> None:
        self._open.close()
