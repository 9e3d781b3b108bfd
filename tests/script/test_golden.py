"""The two scripts that people read most. After a deliberate change, print each again in /home/ada/project."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from project import Project, sh, until

GOLDEN = Path(__file__).parent / "golden"
HOME = "/home/ada/project"
FILES = {
    "one_node": "launch:\n  script: train.py\n",
    "two_nodes": "launch:\n  script: train.py\n  num_nodes: 2\n  num_gpus: 2\n",
}


@pytest.fixture
def ada(project, monkeypatch):
    """A project whose path is as long as HOME, so that lines break at the same places."""
    path = Path(tempfile.mkdtemp(prefix="gold", dir="/tmp"))
    monkeypatch.chdir(path)
    for name, text in FILES.items():
        (path / f"{name}.yaml").write_text(text)
    yield Project(path)
    shutil.rmtree(path, ignore_errors=True)


def golden(name, ada):
    """With the record on one line, since a line break there may fall within the path."""
    code, start, record = (GOLDEN / f"{name}.sh").read_text().partition("\n# record: ")
    return (code + start + record.replace("\n# record: ", "")).replace(HOME, str(ada.path))


def submitted(name, ada):
    ada.write("job.sh", golden(name, ada).encode())
    return sh("sbatch", "--parsable", "job.sh").stdout.strip()


@pytest.mark.parametrize(("name", "most_lines"), [("one_node", 70), ("two_nodes", 110)])
def test_the_script_is_the_golden_one_and_is_short(ada, name, most_lines):
    script = ada.quick("sbatch", f"{name}.yaml").stdout
    code, start, record = script.partition("\n# record: ")
    assert code + start + record.replace("\n# record: ", "") == golden(name, ada)
    assert len(script.splitlines()) <= most_lines
    assert max(map(len, script.splitlines())) <= 160
    assert "shellcheck" not in script


@pytest.mark.slow
def test_they_are_clean_under_shellcheck(need):
    need(program="shellcheck")
    sh("shellcheck", *GOLDEN.iterdir())


@pytest.mark.cluster
def test_one_node_fails_and_is_retried_on_slurm(ada):
    ada.write("train.py", "import os, sys\nprint('out')\nsys.exit(0 if os.path.exists('fixed') else 7)")
    sh("git", "init", "-q")
    sh("git", "add", "train.py")
    sh("git", "-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qm", "start")
    job = submitted("one_node", ada)
    ada.cli("wait", job, code=1)
    status, run = ada.status(), ada.path / f"outputs/one_node_{job}"
    assert [status[key] for key in ("state", "exit_status", "job", "folder")] == ["FAILED", 7, job, str(run)]
    assert sh("git", "rev-parse", "HEAD").stdout.strip() in (run / "record.json").read_text()
    assert ada.cli("logs").stdout.endswith("\nout\n")
    ada.write("fixed", "")
    ada.cli("retry", "--wait")
    assert (ada.runs(), (run / "log.out").read_text()) == ([run], "out\n")


@pytest.mark.cluster
def test_a_cancel_is_recorded_though_the_program_exits_0(ada):
    handler = "signal.signal(signal.SIGTERM, lambda *_: os._exit(0))"
    ada.write("train.py", f"import os, signal\n{handler}\nopen('ready', 'w')\nwhile True: signal.pause()")
    job = submitted("one_node", ada)
    until((ada.path / "ready").exists)
    sh("scancel", job)
    ada.cli("wait", job, code=1)
    assert (ada.runs()[0] / "status.txt").read_text().startswith("state=CANCELLED\nexit=143\n")


@pytest.mark.slow
@pytest.mark.cluster
def test_two_nodes_on_slurm(ada, need):
    need("torch")
    ada.cli("wait", submitted("two_nodes", ada))
    ranks = sorted((call["env"]["RANK"], call["env"]["SLURM_NODEID"]) for call in ada.calls())
    assert ranks == [("0", "0"), ("1", "0"), ("2", "1"), ("3", "1")]
    assert [path.read_text() for path in ada.runs()[0].glob("ranks/*.exit")] == ["0\n"] * 4


def test_plain_bash_records_a_signal_and_ends_the_program(ada):
    ada.write("train.py", "import signal\nopen('ready', 'w')\nsignal.pause()")
    shell = subprocess.Popen(["bash", ada.write("job.sh", golden("one_node", ada).encode())])
    until((ada.path / "ready").exists)
    assert ada.status()["state"] == "RUNNING"
    shell.send_signal(signal.SIGTERM)
    assert shell.wait(60) == 143
    until(lambda: ada.status()["state"] != "RUNNING")  # a process of the script can outlive it for a moment
    assert (ada.status()["state"], ada.processes()) == ("CANCELLED", [])


def test_every_failed_check_is_named_and_nothing_starts(ada):
    (ada.path / "train.py").unlink()
    script = golden("one_node", ada).replace("-P -- python", "-P -- no-python")
    done = sh("bash", ada.write("job.sh", script.encode()), check=False)
    assert (done.returncode, ada.status()["state"]) == (3, "FAILED")
    assert "cannot find the program no-python\n" in done.stderr
    assert f"missing program {ada.path}/train.py\n" in done.stderr


def test_a_job_id_that_comes_round_gets_a_new_folder_and_a_finished_job_is_not_run_again(ada, fake_command):
    fake_command("scontrol", "echo JobState=RUNNING")
    script = ada.write("spool/slurm_script", golden("one_node", ada).encode())
    for restarts in "001":
        sh("bash", script, env=os.environ | {"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": restarts})
    assert ([run.name for run in ada.runs()], len(ada.calls())) == (["one_node_7", "one_node_7+"], 2)


@pytest.mark.parametrize("start", ['bash -c "$(cat x.sh)"', "bash <x.sh", "cat x.sh | bash", "bash <(cat x.sh)"])
def test_a_script_that_is_no_file_leaves_a_record(ada, start):
    ada.write("x.sh", ada.quick("script", "one_node.yaml").stdout.encode())
    sh("bash", "-c", start)
    assert (ada.status()["state"], len(ada.calls())) == ("COMPLETED", 1)


def test_a_stage_s_two_streams_do_not_tear_each_other_s_lines(project):
    say = "printf 'working on'; until grep -qs diverged $EXPCOMPILE_UNIT_DIR/log.out;"
    say += " do echo diverged >&2; sleep 0.1; done; echo ' it'"
    project.write("say.sh", say)
    project.write("x.yaml", "launch: {num_gpus: 0, stages: [{name: a, command: [bash, say.sh]}]}")
    assert project.cli("run", "x.yaml").stdout == "working on it\n"
    log = project.runs()[0] / "stages/a/log.out"
    until(lambda: " it" in log.read_text())
    assert set(log.read_text().splitlines()) == {"diverged", "working on it"}


@pytest.mark.parametrize("command", ["sbatch", "script"])
@pytest.mark.parametrize("demo", ["single", "two_nodes", "sweep", "pipeline"])
def test_no_line_is_too_long_and_no_directive_covers_the_whole_script(ada, demo, command):
    lines = ada.quick(command, ada.copy_demos() / f"{demo}.yaml").stdout.splitlines()
    first_command = next(number for number, line in enumerate(lines) if line and not line.startswith("#"))
    assert not any("shellcheck" in line for line in lines[:first_command])
    assert max(map(len, lines)) <= 160
