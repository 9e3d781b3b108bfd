"""A real OpenSSH server on loopback ports, in front of the Slurm lab, and a user of its own to log in as.

It needs root. It has its own keys, config and known_hosts, and leaves ~/.ssh and the system's sshd alone.
"""

import contextlib
import fcntl
import os
import pwd
import queue
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

SSHD = "/usr/sbin/sshd"
_ABSENT = {"rsync", "scp", "sftp", "tar", "git", "pip", "pip3"}  # the host does without these


def _run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, **options).stdout


def _change_users(*command, **options):
    with open("/run/expcompile-test-users.lock", "a") as lock:  # useradd gives up if another is at work
        fcntl.flock(lock, fcntl.LOCK_EX)
        _run(*command, **options)


def _listener():
    return socket.create_server(("127.0.0.1", 0))


class Server:
    """Its `ports` are `plain`, `single` (MaxSessions 1) and `code` (a password, in place of a one-time code)."""

    def __init__(self, slurm_conf):
        self.slurm_conf, self.user, self.code = slurm_conf, f"expc-{os.urandom(4).hex()}", os.urandom(12).hex()
        self.folder = Path(tempfile.mkdtemp(prefix="ssh-lab-", dir="/tmp"))
        self.home, self.log = self.folder / "my home's", self.folder / "sshd.log"
        self.process = None

    def __enter__(self):
        try:
            self._make_user()
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _make_user(self):
        self.folder.chmod(0o755)
        # Slurm remembers an id's name, so each user gets a new one.
        uid = 200_000 + int.from_bytes(os.urandom(3), "big")
        _change_users("useradd", "-lMN", "-u", uid, "-d", self.home, "-s", "/bin/bash", self.user)
        _change_users("chpasswd", "-c", "SHA256", input=f"{self.user}:{self.code}")
        self.home.mkdir()
        shutil.chown(self.home, self.user)
        (programs := self.folder / "programs").mkdir()
        for name in set(os.listdir("/usr/bin")) - _ABSENT - {"python"}:
            os.symlink(f"/usr/bin/{name}", programs / name)
        os.symlink("/usr/bin/python3", programs / "python")
        self.reset()

    def _start(self):
        for name in ("host_key", "key"):
            _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / name)
        (self.folder / "banner").write_text("Welcome. Scratch is purged after 30 days.\n")
        listeners = {name: _listener() for name in ("plain", "single", "code")}
        self.ports = {name: listener.getsockname()[1] for name, listener in listeners.items()}
        (self.folder / "sshd_config").write_text(
            "".join(f"ListenAddress 127.0.0.1:{port}\n" for port in self.ports.values())
            + f"""HostKey {self.folder}/host_key
            AuthorizedKeysFile {self.folder}/key.pub
            Banner {self.folder}/banner
            AllowUsers {self.user}
            PidFile none
            StrictModes no
            UsePAM no
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            KexAlgorithms curve25519-sha256
            LogLevel VERBOSE
            AcceptEnv LAB_*
            Match LocalPort {self.ports["single"]}
                MaxSessions 1
            Match LocalPort {self.ports["code"]}
                PasswordAuthentication yes
                PubkeyAuthentication no
            """
        )
        os.makedirs("/run/sshd", exist_ok=True)
        self.log.touch()
        for listener in listeners.values():
            listener.close()
        self.process = subprocess.Popen([SSHD, "-D", "-f", self.folder / "sshd_config", "-E", self.log], env={})
        while self.log.read_text().count("Server listening") < len(self.ports):
            assert self.process.poll() is None, self.log.read_text()
            time.sleep(0.02)

    def write(self, name, text):
        """A file of the user's, in their home."""
        path = self.home / name
        path.write_text(text)
        path.chmod(0o755)
        shutil.chown(path, self.user)
        return path

    def reset(self, shell="/bin/bash"):
        """Only a login shell has Slurm and $SCRATCH. Every start-up file chatters."""
        if pwd.getpwnam(self.user).pw_shell != shell:
            _change_users("usermod", "-s", shell, self.user)
        shutil.rmtree(self.home / "bin", ignore_errors=True)
        (self.home / "bin").mkdir()
        shutil.chown(self.home / "bin", self.user)
        values = {
            "SLURM_CONF": self.slurm_conf,
            "SCRATCH": "$HOME/scratch",
            "PATH": f"$HOME/bin:{self.folder}/programs",
        }
        exports = "".join(f'export {name}="{value}"\n' for name, value in values.items())
        for name in (".bashrc", ".zshenv", ".tcshrc"):
            self.write(name, "echo 'You have mail.'\nprintf 'quota: 93 percent'\n")
        self.write(".bash_profile", f"{exports}echo Hello; echo 'Press Enter' >&2; read -r\n")
        self.write(".zprofile", exports)
        self.write(".login", exports.replace("export", "setenv").replace('="', ' "'))

    def count(self, text):
        return self.log.read_text().count(text)

    def processes(self):
        uid = pwd.getpwnam(self.user).pw_uid
        found = []
        for path in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if path.stat().st_uid == uid:
                    found.append((int(path.name), (path / "cmdline").read_text(errors="replace")))
        return found

    def __exit__(self, *_):
        if self.process:
            self.process.terminate()
            self.process.wait()
        with contextlib.suppress(KeyError):
            for pid, _ in self.processes():
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            _change_users("userdel", "-f", self.user)
        shutil.rmtree(self.folder, ignore_errors=True)


class Link:
    """The network between a client and one port. It can be slow, drop, or fall silent."""

    def __init__(self, port, round_trip=0.0):
        self.target, self.delay = port, round_trip / 2
        self.listener = _listener()
        self.port = self.listener.getsockname()[1]
        self.is_down = False
        self.passed = {"up": 0, "down": 0}  # bytes
        self.drop_at = {}  # by direction, the count at which it drops
        self.stays_down = False  # after that
        self._sockets, self._silent = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                if self.is_down:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self.target))
                self._sockets += near, far
                for source, target, direction in ((near, far, "up"), (far, near, "down")):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    on_the_way = queue.SimpleQueue()
                    threading.Thread(target=self._read, args=(source, on_the_way), daemon=True).start()
                    threading.Thread(target=self._write, args=(target, on_the_way, direction), daemon=True).start()

    def _read(self, source, on_the_way):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                on_the_way.put((time.monotonic() + self.delay, data))
        on_the_way.put(None)

    def _write(self, target, on_the_way, direction):
        with contextlib.suppress(OSError):
            for due, data in iter(on_the_way.get, None):
                time.sleep(max(0, due - time.monotonic()))
                if target not in self._silent:
                    target.sendall(data)
                    self.passed[direction] += len(data)
                if self.passed[direction] >= self.drop_at.get(direction, float("inf")):
                    self.drop_at.clear()
                    self.drop(self.stays_down)
            if target not in self._silent:
                target.shutdown(socket.SHUT_WR)

    def drop(self, stays_down=False):
        self.is_down = stays_down
        for end in list(self._sockets):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def fall_silent(self):
        """As when a laptop sleeps: neither end is told, and what is sent is lost."""
        self._silent.update(self._sockets)

    def close(self):
        self.drop(True)
        self.listener.shutdown(socket.SHUT_RDWR)
        for end in (self.listener, *self._sockets):
            end.close()


def write_client(folder, server, ports):
    """An `ssh` in `folder`, for the front of the PATH, whose config has a Host for each of `ports`."""
    hosts = "".join(f"Host {name}\n  Port {port}\n" for name, port in ports.items())
    (folder / "known_hosts").write_text(f"lab {(server.folder / 'host_key.pub').read_text()}")
    (folder / "config").write_text(
        f"""{hosts}Host *
        HostName 127.0.0.1
        User {server.user}
        HostKeyAlias lab
        IdentityFile {server.folder}/key
        IdentitiesOnly yes
        IdentityAgent none
        UserKnownHostsFile {folder}/known_hosts
        GlobalKnownHostsFile /dev/null
        """
    )
    (folder / "ssh").write_text(f'#!/bin/sh\nexec /usr/bin/ssh -F {folder}/config "$@"\n')
    (folder / "ssh").chmod(0o755)
