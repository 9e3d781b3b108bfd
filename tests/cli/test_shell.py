"""`expcompile shell`, with commands typed into it."""

import os
import pty
import re
import select

import pytest
from container_image import image  # noqa: F401
from project import sh, until

AGAIN = 'eval "$(fc -ln 1 1)"\n'  # the first line of its history is the job's command


def shell(project, typed, *words, code=0):
    return project.cli("shell", "e.yaml", *words, input=typed, code=code)


def test_the_printed_command_runs_in_the_jobs_environment(project):
    setup = "[export FROM_SETUP=1, cp train.py copied.py]"
    project.write("e.yaml", f"launch: {{num_gpus: 0, sweep: {{grid: {{lr: [3, 4]}}}}}}\nenv: {{setup: {setup}}}\nlr: 0")
    done = shell(project, AGAIN + "exit 7\n", "env.vars.ODD=a 'b' $c", code=7)
    [call] = project.calls()
    assert (call["config"], call["env"]["FROM_SETUP"], call["env"]["ODD"]) == ({"lr": 3}, "1", "a 'b' $c")
    assert re.search(r"(?m)^python \S+/train.py -c ", done.stderr)
    assert "though --alloc would run it: cp train.py copied.py" in done.stderr
    assert not os.path.exists("copied.py")
    assert os.listdir("outputs/.shells") == [".gitignore"]


def test_a_stages_worker_and_what_it_writes(project):
    stages = "[{name: a}, {name: b, workers: 3, args: ['${worker:id}', '${worker:count}']}]"
    project.write("e.yaml", f"launch: {{num_gpus: 0, config_style: none, stages: {stages}}}")
    done = shell(project, AGAIN + 'touch "$EXPCOMPILE_RUN_DIR/made"', "--stage", "b")
    assert project.calls()[0]["argv"] == ["0", "3"]
    assert os.listdir(re.search(r"run folder is in (.*)", done.stderr)[1]) == ["made"]
    assert "no stage `c`" in project.quick("shell", "e.yaml", "--stage", "c", code=2).stderr


def test_an_environment_that_does_not_activate_opens_no_shell(project):
    project.write("e.yaml", "env: {venv: absent}")
    assert "cannot activate the venv" in shell(project, "touch opened", code=1).stderr
    assert not os.path.exists("opened")


@pytest.mark.slow
def test_in_a_container(project, image):  # noqa: F811
    project.write("e.yaml", f"launch: {{num_gpus: 0}}\nenv: {{container: {image}}}\nlr: 1")
    shell(project, AGAIN)
    assert [(call["env"]["FROM_IMAGE"], call["config"]) for call in project.calls()] == [("yes", {"lr": 1})]


@pytest.mark.cluster
@pytest.mark.each_slurm
def test_on_one_node_in_a_terminal(project):
    text = "launch: {launcher: srun, num_nodes: 3, num_gpus: 1}\nslurm: {time: 1d, mail_type: ALL}\nnum_nodes: 3"
    project.write("e.yaml", text + "\nenv: {setup: touch prepared}")
    ours, theirs = pty.openpty()
    process = project.start("shell", "e.yaml", "--alloc", stdin=theirs, stdout=theirs, stderr=theirs)
    seen = b""
    while b"(expcompile) node" not in seen:
        assert process.poll() is None, seen
        seen += os.read(ours, 4096) if select.select([ours], [], [], 1)[0] else b""
    os.write(ours, b"\x1b[A\r")  # the up arrow
    [call] = until(project.calls)
    assert (call["host"][:4], call["config"], call["env"]["SLURM_JOB_PARTITION"]) == ("node", {"num_nodes": 1}, "debug")
    job = ["squeue", "-ho", "%D %l", "-t", "RUNNING", "-j", call["env"]["SLURM_JOB_ID"]]
    assert sh(*job).stdout == "1 30:00\n"
    os.write(ours, b"exit\r")
    assert process.wait(120) == 0
    assert os.path.exists("prepared")
    until(lambda: not sh(*job).stdout)
    os.close(ours), os.close(theirs)
