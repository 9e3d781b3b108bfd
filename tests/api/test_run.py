"""`Run`, as a notebook uses it."""

import os
import subprocess
import sys

import pytest
from project import until

import expcompile

SAYS = 'echo "out $0"; echo "err $0" >&2; [ "$0" != 2 ] || [ -e mended ]'


def start(name, shell, *args, **launch):
    launch = {"command": ["bash", "-c", shell], "args": list(args), "config_style": "none", "num_gpus": 0, **launch}
    return expcompile.load({"name": name, "launch": launch, "n": 0}).start("local")


def test_a_sweep_is_followed_read_and_retried(project):
    run = start("three", SAYS, "${n}", sweep={"grid": {"n": [1, 2, 3]}}, local={"constrain_total": False})
    status = run.wait()
    assert (status.state, status.has_ended, status.can_retry) == ("FAILED", True, True)
    assert [task.label for task in status.failed_tasks] == ["n=2"]
    assert [task.state for task in run.tasks()] == ["COMPLETED", "FAILED", "COMPLETED"]
    assert {"out 2", "err 2"} <= set(run.logs(point="n=2").splitlines())
    assert "out 1" not in run.logs(point="n=2")
    assert status.as_json() == project.status(run.folder)

    project.write("mended", "")
    assert run.retry()
    assert (run.wait().state, run.attempts) == ("COMPLETED", 2)
    assert not run.retry()
    assert [job.result() for job in run.point_jobs()] == [0, 0, 0]


def test_a_single_run_has_one_task_and_can_be_cancelled(project):
    run = start("long", "sleep 600")
    assert not run.wait(timeout=0).has_ended
    assert len(run.tasks()) == 1
    assert run.cancel()
    assert run.wait().state == "CANCELLED"
    assert not run.cancel()


def test_runs_are_found_and_listed_past_a_damaged_one(project):
    runs = [start(name, "true") for name in ("a", "b", "c")]
    for run in runs:
        run.wait()
    (runs[1].path / "record.json").write_text("{")
    errors = []
    assert [run.id for run in expcompile.list_runs(on_error=errors.append)] == [runs[0].id, runs[2].id]
    assert [runs[1].id in str(error) for error in errors] == [True]
    assert [expcompile.find_run(name).id for name in (None, "a", runs[0])] == [runs[2].id, runs[0].id, runs[0].id]
    with pytest.raises(expcompile.UsageError, match="no run `d`"):
        expcompile.find_run("d")


def test_a_run_stands_for_its_folder_when_resuming(project):
    project.write("x.yaml", "launch: {script: train.py, num_gpus: 0}\nlr: 1")
    run = expcompile.load("x.yaml").start("local")
    run.wait()
    again = expcompile.load(None, ["lr=2"], resume=run).start("local")
    assert (again.wait().state, again.folder, again.attempts) == ("COMPLETED", run.folder, 2)


def test_a_run_without_a_file_is_not_told_to_edit_one(project):
    project.write("x.yaml", "launch: {command: ['false'], num_gpus: 0}")
    runs = expcompile.load("x.yaml").start("local"), start("mapping", "false")
    assert ["experiment file" in " ".join(run.wait().next_steps()) for run in runs] == [True, False]


def test_output_that_cannot_be_written_gives_one_message_and_its_own_exit_code(project):
    project.write("x.yaml", "launch: {script: train.py}")
    reader, closed_pipe = os.pipe()
    os.close(reader)
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with open("/dev/full", "w") as full, open(closed_pipe, "w") as pipe:
        for out, expected in ((full, (2, 1)), (pipe, (141, 0))):
            command = [sys.executable, "-m", "expcompile", "name", "x.yaml"]
            done = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, env=buffered)
            assert (done.returncode, len(done.stderr.splitlines())) == expected


NOTES = "launch: {num_gpus: 0, snapshot: %s, command: [bash, -c, 'echo $0 >>ran', '${n}']}\nn: %d"


def test_a_resume_sees_an_edit_that_came_before_the_run_had_its_folder(project, monkeypatch):
    """As during a long dry start, or before a rerun."""
    project.write("x.yaml", NOTES % ("null", 1)).chmod(0o600)
    experiment = expcompile.load("x.yaml")
    saved = os.stat("x.yaml").st_ctime_ns
    until(lambda: project.write("x.yaml", NOTES % ("null", 2)).stat().st_ctime_ns > saved)  # a file's clock is coarse
    monkeypatch.chdir(project.calls_folder)  # as a notebook may
    (run := experiment.start("local")).wait()
    assert (run.source, run.path.stat().st_mode & 0o077) == (f"{project.path}/x.yaml", 0)
    monkeypatch.chdir(project.path)
    project.cli("rerun", run.folder, "name=again")
    for one in (run, expcompile.find_run("again")):
        assert expcompile.load(None, resume=one).command().endswith(" 2")


def test_a_job_follows_its_run_into_a_retry(project, monkeypatch):
    (run := start("two", SAYS, "2")).wait()
    with monkeypatch.context() as patch:
        patch.setattr("expcompile.runs.control.poll_interval", lambda _: 600)  # as for an old job
        assert (job := run.job()).state == "FAILED"
    project.write("mended", "")
    run.retry()
    assert job.result() == 0


def test_start_with_resume_keeps_what_load_was_told_to_forget(project):
    project.write("x.yaml", NOTES % ("false", 1))
    (run := expcompile.load("x.yaml", ["n=2"]).start("local")).wait()
    expcompile.load(None, resume=run, forget=["n"]).start("local", resume=run).wait()
    assert (project.path / "ran").read_text() == "2\n1\n"
