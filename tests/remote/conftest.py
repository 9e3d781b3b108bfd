import contextlib
import functools
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import ssh_lab
from project import LAB, Project, sh

from expcompile.remote.memory import Memory

PROGRAM = """
    import os, socket, sys, time
    from pathlib import Path

    import words

    print(words.WORD, *sys.argv[1:], "on", socket.gethostname(), flush=True)
    if "--gate" in sys.argv:
        while not Path.home().joinpath("bin/open").exists():
            time.sleep(0.05)
        print("through the gate")
    sys.exit("broken" if words.BROKEN in sys.argv else 0)
"""


@pytest.fixture(scope="session")
def servers():
    """The one server of this process, started when it is first needed."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda: stack.enter_context(ssh_lab.Server(LAB / "slurm.conf")))


class Laptop(Project):
    """A project that the host's user cannot read. Its ssh knows `lab`, `lab2`, `single` and `code`."""

    def __init__(self, path, server, ssh_folder):
        self.path, self.server, self.ssh_folder = path, server, ssh_folder
        ports = {"lab": "plain", "lab2": "plain", "single": "single", "code": "code"}
        self.links = {name: ssh_lab.Link(server.ports[port]) for name, port in ports.items()}
        self.link = self.links["lab"]
        ssh_lab.write_client(ssh_folder, server, {name: link.port for name, link in self.links.items()})
        self.write("train.py", PROGRAM)
        self.set_words("first")
        self.name = f"t{os.urandom(4).hex()}"
        self.write("x.yaml", f"name: {self.name}\nlaunch: {{script: train.py, config_style: flags, num_gpus: 0}}\n")

    def set_words(self, word, broken=None):
        self.write("words.py", f"WORD, BROKEN = {word!r}, {broken!r}\n")

    def submit(self, *words, on="lab"):
        return json.loads(self.cli("submit", "x.yaml", *words, "--on", on, "--json").stdout)

    def jobs(self):
        """Those of this test that Slurm has accepted, ended or not."""
        return sorted(sh("squeue", "--states=all", f"--name={self.name}", "-ho", "%F").stdout.split())

    def copy(self, host="lab"):
        """The project's copy on the host."""
        return self.server.home / "expcompile-remote/projects" / Memory(str(self.path), host).project

    def configure_ssh(self, text):
        config = self.ssh_folder / "config"
        config.write_text(f"{text}\n{config.read_text()}")


@pytest.fixture
def laptop(servers, tmp_path, monkeypatch, need):
    need(program=ssh_lab.SSHD)
    if os.getuid():
        pytest.skip("only root can make the user to log in as")
    server = servers()
    server.reset()
    ssh_folder = Path(tempfile.mkdtemp(prefix="ssh-", dir="/tmp"))
    monkeypatch.setenv("PATH", f"{ssh_folder}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(ssh_folder))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "never")
    (path := tmp_path / 'it\'s my "project"').mkdir()
    monkeypatch.chdir(path)
    laptop = Laptop(path, server, ssh_folder)
    yield laptop
    subprocess.run(["scancel", f"--user={server.user}"])
    for link in laptop.links.values():
        link.close()  # which ends the shared logins
    shutil.rmtree(ssh_folder, ignore_errors=True)  # ssh removes its socket meanwhile
