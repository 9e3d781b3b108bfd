"""`launch.watchdog`, `expcompile stacks`, and the mark that `status` gives a silent job."""

import os
import re
import signal
import time

import pytest
from project import sh, until

import expcompile
from expcompile.script.jinja import render

WAITS = "import os, time\nopen('ready' + os.environ.get('RANK', ''), 'w').write(str(os.getpid()))\ntime.sleep(600)\n"


def experiment(project, program, **launch):
    project.write("p.py", program)
    project.write("x.yaml", repr({"launch": {"script": "p.py", "num_gpus": 0, "config_style": "none", **launch}}))


@pytest.mark.cluster
@pytest.mark.slow
def test_the_rank_that_sleeps_is_named_with_its_line_in_a_script_submitted_by_hand(project, need):
    need("torch")
    program = """
        import os, threading, time
        def tick():  # starting up may be slow and silent
            while not joined: print("."), time.sleep(0.5)
        joined = False
        threading.Thread(target=tick).start()
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(torch.ones(1))
        joined = True
        if dist.get_rank() == 1:
            time.sleep(600)
        dist.all_reduce(torch.ones(1))
    """
    # torchrun itself takes long to start under load, so a file beside the job stands for life until the ranks speak.
    experiment(project, program, num_nodes=2, watchdog={"silence": "5s", "paths": ["pulse"]})
    project.sbatch("x.yaml")
    until(lambda: project.write("pulse", "") and len(list(project.path.glob("outputs/*/ranks/*.out"))) == 2)
    status = project.until_state("FAILED", "COMPLETED")
    verdict = r"rank 1 on node\d is at p.py:11 in <module>; rank 0 is at p.py:12 .*all_reduce"
    assert re.search(verdict, status["detail"])
    assert (project.runs()[0] / "stacks.txt").read_text().count("All threads of process") == 2
    until(lambda: not project.processes())


@pytest.mark.parametrize("folder", ["os.environ['EXPCOMPILE_UNIT_DIR']", "'.'"])
def test_a_quiet_job_that_writes_checkpoints_is_left_alone_until_it_stops(project, folder):
    program = f"""
        import os, time
        for step in range(16):
            with open({folder} + f'/{{step}}.ckpt', 'w') as file: file.write('x')
            time.sleep(0.4)
        open('trained', 'w')
        os.makedirs(logs := os.environ['EXPCOMPILE_UNIT_DIR'] + '/wandb')
        open(logs + '/debug.log', 'w')
        while True: os.utime(logs + '/debug.log'), time.sleep(0.2)
    """
    if sh("stat", "-fc", "%T", project.path).stdout.strip() == "tmpfs" and folder == "'.'":
        pytest.skip("the kernel counts no bytes that are written to memory")
    experiment(project, program, watchdog={"silence": "4s"})
    assert "stalled for 4 s: the program is at p.py:8" in project.cli("run", "x.yaml", code=None).stderr
    assert (project.path / "trained").exists() and project.status()["state"] == "FAILED" and not project.processes()


@pytest.mark.each_python
def test_a_watched_program_keeps_its_exit_status_and_its_own_sitecustomize(project, monkeypatch):
    project.write("site/sitecustomize.py", "import builtins; builtins.marked = 7")
    monkeypatch.setenv("PYTHONPATH", str(project.path / "site"))
    experiment(project, "raise SystemExit(marked)", watchdog=True)
    for snapshot in ("true", "false"):
        project.cli("run", "x.yaml", f"launch.snapshot={snapshot}", code=None)
        assert project.status()["exit_status"] == 7
    assert not project.processes()


@pytest.mark.cluster
def test_stacks_shows_a_point_of_a_sweep_with_no_watchdog_and_leaves_it_running(project):
    experiment(project, WAITS, launcher="srun", num_nodes=3, config_style="file")
    project.write("x.yaml", (project.path / "x.yaml").read_text()[:-1] + ", 'a': 1}")
    run = expcompile.load("x.yaml", ["launch.sweep.grid.a=[1]"]).start()
    until(lambda: len(list(project.path.glob("ready*"))) == 3)
    until(lambda: "all 3 ranks are at p.py:3 in <module>" in run.stacks())
    os.kill(int((project.path / "ready1").read_text()), signal.SIGSTOP)
    stacks = project.cli("stacks").stdout
    assert re.search(r"rank 1 on node2 is not answering, in state T.*; ranks 0, 2 are at p.py:3", stacks)
    assert "Ranks 0 on node1, 2 on node3" in stacks
    assert run.status().state == "RUNNING"
    assert "no point, stage or worker `nope`" in project.quick("stacks", "--task=nope", code=2).stderr


def test_status_marks_a_job_that_has_long_been_silent(project, monkeypatch):
    experiment(project, WAITS)
    run = expcompile.load("x.yaml").start(cluster="local")
    try:
        until((project.path / "ready").exists)
        until(lambda: "the program is at p.py:3" in run.stacks())
        assert "silent" not in project.status()["detail"]
        later = time.time() + 7500
        monkeypatch.setattr(time, "time", lambda: later)
        assert "silent for 2:05 h" in project.status()["detail"]
        os.utime(project.write(run.path / "checkpoints/1.ckpt", "x"), (later - 60, later - 60))
        assert "silent" not in project.status()["detail"]
    finally:
        monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)
        run.cancel()
    assert "CANCELLED, so it has no stacks" in project.quick("stacks", code=2).stderr


OWN, COLLECTIVE = (
    '  File "/p/t.py", line {} in f',
    '  File "/v/site-packages/torch/distributed/c.py", line 9 in barrier',
)


@pytest.mark.parametrize(
    ("ranks", "verdict"),
    [
        ([[COLLECTIVE, 5], [4]], "rank 1 on n1 is at /p/t.py:4 in f; rank 0 is at /p/t.py:5 in f (inside torch/dist"),
        ([[COLLECTIVE, 5], [4], [4]], "rank 0 on n0 is at /p/t.py:5"),
        ([[1], [2]], "the ranks are in 2 places, and none stands out"),
        ([[1], [2], [2], "0"], "rank 3 on n3 is gone, with exit status 0; ranks 1, 2 are at /p/t.py:2"),
        ([[1], ""], "rank 1 on n1 is not answering; rank 0 is at"),
        ([[1]] * 10 + [[2]] * 2, "ranks 10, 11 are at /p/t.py:2 in f; ranks 0, 1, 2, 3, 4, 5, 6, 7 and 2 more are at"),
        (["", ""], "no Python of this task gave its stack"),
    ],
)
def test_which_rank_differs(project, ranks, verdict):
    rows = []
    for rank, frames in enumerate(ranks):
        project.write(f"ranks/{rank}.node", f"n{rank}\n")
        if isinstance(frames, list):
            rows += [f"{rank}\tn{rank}\t9\trank\t{OWN.format(f) if isinstance(f, int) else f}\n" for f in frames]
        elif frames:
            project.write(f"ranks/{rank}.exit", frames)
    code = render("lib/stacks.sh", None) + "dump_stacks() { cat; }; print_stacks . 0"
    assert sh("bash", "-c", code, input="".join(rows)).stdout.startswith(verdict)
