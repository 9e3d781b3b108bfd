"""What breaks tools of this kind. In every test the host has a banner, chatty start-up files, spaces and quotes in
its paths, and no rsync, scp, tar, git or pip."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from project import sh, until

from expcompile.remote.ssh import Connection

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("on_host")]

HELD = "slurm.hold=true"
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def snapshot_words(started):
    copy = json.loads(Path(started["folder"], "record.json").read_text())["snapshot"]
    return next(Path(copy).rglob("words.py")).read_text()


@pytest.mark.parametrize("shell", ["tcsh", "zsh", "a profile that ends in exec zsh"])
def test_any_login_shell_gives_its_variables(laptop, need, shell):
    need(program=shell.split()[-1])
    if " " in shell:
        laptop.server.write(".bash_profile", "exec zsh -l\n")
    else:
        laptop.server.reset(f"/usr/bin/{shell}")
    started = laptop.submit(HELD, "launch.output_dir=${SCRATCH}")
    assert Path(started["folder"]).parent == laptop.server.home / "scratch"
    assert laptop.jobs() == started["jobs"]
    assert sh("ssh", "lab", "true").stdout == "You have mail.\nquota: 93 percent"


@pytest.mark.parametrize("then", ["it returns", "it stays down", "the client is killed", "the host's end is killed"])
def test_a_link_that_drops_just_after_sbatch_accepted_the_job_leaves_one_job(laptop, then):
    body = '/usr/bin/sbatch "$@" || exit; [[ $1 != --parsable ]] || { : >~/bin/accepted; read -r <~/bin/go; true; }'
    laptop.server.write("bin/sbatch", f"#!/bin/bash\n{body}\n")
    os.mkfifo(go := laptop.server.home / "bin/go", 0o644)
    words = "submit", "x.yaml", HELD, "--on", "lab", "--json"
    client = laptop.start(*words, **PIPES)
    until((laptop.server.home / "bin/accepted").exists)
    if then == "the client is killed":
        client.kill()
    if then == "the host's end is killed":
        os.kill(max(pid for pid, line in laptop.server.processes() if line.endswith("remote.server\0")), 9)
    laptop.link.drop(stays_down=then == "it stays down")
    go.write_text("\n")
    printed, said = client.communicate()
    (laptop.server.home / "bin/sbatch").unlink()
    if then == "it stays down":
        assert client.returncode == 4
        assert "The run may have started" in said
        laptop.link.is_down = False
        printed, said = (again := laptop.cli(*words)).stdout, again.stderr
    if then == "the client is killed":
        laptop.set_words("edited")
        said = laptop.cli(*words, code=2).stderr
    (job,) = laptop.jobs()
    if then == "the host's end is killed":
        assert "did not end well. See what it started: expcompile status lab:" in said
    elif then == "the client is killed":
        assert "words.py has changed since" in said
    else:
        assert "it is not started twice" in said
        assert json.loads(printed)["jobs"] == [job]
    assert (laptop.status()["job"], laptop.status()["state"]) == (job, "PENDING")
    if then == "it returns":  # the answer has come, so the same words now mean another run
        assert laptop.submit(HELD)["jobs"] != [job]


def test_a_link_that_drops_in_the_upload_sends_only_the_rest(laptop):
    laptop.cli("name", "x.yaml", "--on", "lab")
    texts = {f"lib/m{number}.py": f"# {os.urandom(50_000).hex()}\n" for number in range(40)}
    for name, text in texts.items():
        laptop.write(name, text)
    before = laptop.link.passed["up"]
    laptop.link.drop_at["up"] = before + 3_000_000
    laptop.submit(HELD)
    assert not laptop.link.drop_at
    assert laptop.link.passed["up"] - before < 6_500_000
    assert {name: (laptop.copy() / name).read_text() for name in texts} == texts
    assert len(laptop.jobs()) == 1

    before = laptop.link.passed["up"]
    laptop.set_words("edited")
    (laptop.path / "lib/m0.py").unlink()
    (laptop.copy() / "train.py").write_text("edited on the host")
    said = laptop.cli("name", "x.yaml", "--on", "lab").stderr
    assert laptop.link.passed["up"] - before < 20_000
    assert not (laptop.copy() / "lib/m0.py").exists()
    assert (laptop.copy() / "train.py").read_text() == (laptop.path / "train.py").read_text()
    assert Path(said.partition("that version is now ")[2].strip()).read_text() == "edited on the host"


def test_a_stale_or_too_long_control_socket_does_no_harm(laptop, monkeypatch):
    laptop.configure_ssh(f"ControlMaster auto\nControlPath {laptop.ssh_folder}/{'x' * 120}-%C")
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(Connection("lab")._own)
    assert laptop.cli("name", "x.yaml", "--on", "lab").stdout == f"{laptop.name}\n"
    (long := laptop.ssh_folder / ("y" * 100)).mkdir()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(long))
    connection = Connection("lab")
    try:
        assert laptop.cli("name", "x.yaml", "--on", "lab").stdout == f"{laptop.name}\n"
    finally:
        laptop.link.drop()
        for end in (".login", ".turn"):
            os.unlink(connection._own + end)


def test_the_users_own_shared_login_is_used(laptop):
    laptop.configure_ssh(f"ControlPath {laptop.ssh_folder}/mine\nRequestTTY force")
    subprocess.run(["ssh", "-fNM", "lab"], check=True, stderr=subprocess.DEVNULL)
    laptop.configure_ssh("RemoteCommand tmux attach")
    logins = laptop.server.count("Accepted publickey")
    assert laptop.cli("name", "x.yaml", "--on", "lab").stdout == f"{laptop.name}\n"
    assert laptop.server.count("Accepted publickey") == logins


def test_a_jump_host_is_passed_once(laptop):
    laptop.configure_ssh("Host lab\n  ProxyJump lab2")
    logins = laptop.server.count("Accepted publickey")
    for _ in range(2):
        assert laptop.cli("name", "x.yaml", "--on", "lab").stdout == f"{laptop.name}\n"
    assert laptop.server.count("Accepted publickey") == logins + 2


def test_a_code_is_asked_for_once_and_never_by_polling(laptop, monkeypatch):
    asked = laptop.ssh_folder / "asked"
    (helper := laptop.ssh_folder / "ask").write_text(f"#!/bin/sh\necho >>{asked}\necho {laptop.server.code}\n")
    helper.chmod(0o755)
    monkeypatch.setenv("SSH_ASKPASS", str(helper))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    laptop.submit(HELD, on="code")
    assert laptop.status()["state"] == "PENDING"
    assert asked.read_text() == "\n"

    laptop.links["code"].drop()
    tries = laptop.server.count("Connection from")
    for _ in range(2):
        done = laptop.cli("status", code=4)
        assert " UNKNOWN " in done.stdout
        assert "code is out of reach; last known: PENDING at 20" in done.stdout
        assert "`expcompile status --on code` logs in" in done.stderr
    assert laptop.server.count("Connection from") == tries + 1  # it does not keep failing
    assert asked.read_text() == "\n"
    assert " PENDING " in laptop.cli("status", "--on", "code").stdout
    assert asked.read_text() == "\n\n"
    kept = [*laptop.path.rglob("*"), *laptop.ssh_folder.glob("expcompile-*/*")]
    assert not [path for path in kept if path.is_file() and laptop.server.code in path.read_text()]


def test_a_host_key_that_has_changed_is_refused(laptop):
    (laptop.ssh_folder / "known_hosts").write_text(f"lab {(laptop.server.folder / 'key.pub').read_text()}")
    assert "Host key verification failed" in laptop.cli("submit", "x.yaml", "--on", "lab", code=4).stderr
    assert not (laptop.path / "outputs").exists()


def test_with_one_session_at_a_time_a_follower_steps_aside(laptop):
    logins = laptop.server.count("Accepted publickey")
    laptop.cli("run", "x.yaml", "launch.args=[--gate]", "--on", "single")
    follower = laptop.start("logs", "-f", **PIPES)
    assert follower.stdout.readline().startswith("first --gate")
    refusals = laptop.server.count("no more sessions")
    assert laptop.status()["state"] == "RUNNING"
    assert laptop.server.count("no more sessions") > refusals
    laptop.server.write("bin/open", "")
    assert follower.communicate()[0] == "through the gate\n"
    assert laptop.server.count("Accepted publickey") == logins + 1


def test_two_submissions_at_once_each_get_their_own_code(laptop):
    body = (
        '[[ $1 == --parsable || -e ~/bin/began ]] || { : >~/bin/began; read -r <~/bin/go; }; exec /usr/bin/sbatch "$@"'
    )
    laptop.server.write("bin/sbatch", f"#!/bin/bash\n{body}\n")
    os.mkfifo(go := laptop.server.home / "bin/go", 0o644)
    words = "submit", "x.yaml", HELD, "--on", "lab", "--json"
    first = laptop.start(*words, **PIPES)
    until((laptop.server.home / "bin/began").exists)  # its code has arrived, but has no snapshot yet
    laptop.set_words("second")
    second = laptop.start(*words, **PIPES)
    until(lambda: sum(line.endswith("remote.server\0") for _, line in laptop.server.processes()) == 2)
    go.write_text("\n")
    started = [json.loads(client.communicate()[0]) for client in (first, second)]
    assert ["first" in snapshot_words(started[0]), "second" in snapshot_words(started[1])] == [True, True]
    assert laptop.jobs() == sorted(job for run in started for job in run["jobs"])
    assert len(json.loads(laptop.cli("status", "--json").stdout)) == len(laptop.jobs()) == 2


def test_a_full_disk_starts_nothing_and_still_lets_a_job_be_cancelled(laptop):
    laptop.cli("name", "x.yaml", "--on", "lab")
    disk = laptop.copy().parent
    sh("mount", "-t", "tmpfs", "-o", f"size=2m,uid={disk.stat().st_uid}", "full", disk)
    try:
        first = laptop.submit(HELD)
        laptop.write("large.py", f"# {os.urandom(2_500_000).hex()}")
        said = laptop.cli("submit", "x.yaml", "--on", "lab", code=2).stderr
        assert "No space left on device. Nothing was started." in said
        assert not (laptop.copy() / "large.py").exists()
        sh("bash", "-c", 'cat /dev/zero >"$0"/filler', disk, check=False)
        assert "cancelled" in laptop.cli("cancel").stderr
        assert laptop.jobs() == first["jobs"]
        (disk / "filler").unlink(), (laptop.path / "large.py").unlink()
        assert laptop.submit(HELD)["jobs"] != first["jobs"]
    finally:
        sh("umount", "--lazy", disk)


def test_a_laptop_that_sleeps_while_it_follows_gets_every_line_once(laptop, monkeypatch):
    laptop.cli("run", "x.yaml", "launch.args=[--gate]", "--on", "lab")
    monkeypatch.setenv("EXPCOMPILE_SSH_TIMEOUT", "3")
    laptop.link.drop()  # so that the next login has that time limit
    follower = laptop.start("logs", "-f", **PIPES)
    assert follower.stdout.readline().startswith("first --gate")
    follower.send_signal(signal.SIGSTOP)
    laptop.link.fall_silent()
    laptop.server.write("bin/open", "")
    until(lambda: "through" in next(laptop.copy().glob("outputs/*/log.out")).read_text())
    follower.send_signal(signal.SIGCONT)
    printed, said = follower.communicate()
    assert (printed, follower.returncode) == ("through the gate\n", 0)
    assert "still waiting; lab is out of reach" in said


def test_ctrl_c_stops_a_submission_that_has_queued_nothing(laptop):
    laptop.server.write("bin/sbatch", "#!/bin/bash\n: >~/bin/began; exec sleep 600\n")
    client = laptop.start("submit", "x.yaml", "--on", "lab", **PIPES)
    until((laptop.server.home / "bin/began").exists)
    client.send_signal(signal.SIGINT)
    client.communicate()
    assert client.returncode == 130
    until(lambda: not any("remote.server" in line for _, line in laptop.server.processes()), seconds=9)
    assert not laptop.jobs()


def test_a_host_without_a_usable_python_says_what_it_needs(laptop):
    for name in ("python", "python3", *(f"python3.{minor}" for minor in range(10, 14))):
        laptop.server.write(f"bin/{name}", '#!/bin/sh\necho Python 3.6.8\ntest "$1" = --version\n')
    profile = (laptop.server.home / ".bash_profile").read_text()
    laptop.server.write(".bash_profile", f"export EXPCOMPILE_REMOTE_DIR=~/bin/new\n{profile}")
    said = laptop.cli("check", "x.yaml", "--on", "lab", code=2).stderr
    assert "lab has no Python 3.10 to 3.13 in its login shell (Python 3.6.8)" in said
    assert "set EXPCOMPILE_PYTHON to its path" in said
