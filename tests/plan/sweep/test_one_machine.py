"""A sweep through `run` and `script`. test_dispatcher.py has each of the dispatcher's limits on its own."""

import os
import pty
import signal
import subprocess

import pytest
from project import sh, until

import expcompile

FREE = "20000 24000 0"


def write(project, body=":", grid="{n: [1, 2, 3]}", local="", launch=""):
    project.write("point.sh", f'n=$2\necho "$n:${{CUDA_VISIBLE_DEVICES-}}" >>ran\n{body}\n')
    return project.write(
        "s.yaml",
        f"""
        launch:
          command: [bash, point.sh]
          args: {{n: "${{n}}"}}
          sweep: {{grid: {grid}}}
          local: {{constrain_total: false, settle_seconds: 0, {local}}}
          {launch}
        n: 0
        """,
    )


def ran(project):
    path = project.path / "ran"
    return sorted(path.read_text().split()) if path.exists() else []


def test_a_failure_is_named_then_retried_and_a_wider_sweep_runs_only_what_is_new(project):
    write(project, 'echo "said $n"; [[ $n != 2 || -e mended ]]', launch="num_gpus: 0")
    said = project.cli("run", "s.yaml", code=1).stderr
    status = project.status()
    assert status["counts"] == {"COMPLETED": 2, "FAILED": 1}
    assert f"n=2 failed with exit status 1; log: {status['units'][1]['folder']}/log.out" in said
    project.write("mended", "")
    project.cli("retry")
    assert ran(project) == ["1:", "2:", "2:", "3:"]
    project.cli("run", "s.yaml", "--resume", "-m", "n=range(1,5)")
    assert ran(project) == ["1:", "2:", "2:", "3:", "4:"]
    assert "already finished" in project.cli("run", "s.yaml", "--resume", "n=3").stderr
    project.cli("run", "s.yaml", "--resume", "launch.args.other=1", "n=1")
    assert ran(project).count("1:") == 2
    assert len(project.runs()) == 1


def test_points_wait_for_a_gpu_and_ctrl_c_loses_nothing(project, gpus):
    gpus(FREE, "100 24000 0")
    write(project, "[[ $n == 1 || -e go ]] || sleep 300", local="gpu_ids: [1], max_per_gpu: 1")
    with open(project.path / "said", "w") as said:
        process = project.start("run", "s.yaml", stderr=said)
    until(lambda: "GPU 1 has 100 MB free" in (project.path / "said").read_text())
    assert not ran(project)
    gpus(FREE, FREE)
    until(lambda: ran(project) == ["1:1", "2:1"])
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 1
    assert not project.processes()
    assert [unit["state"] for unit in project.status()["units"]] == ["COMPLETED", "CANCELLED", "CANCELLED"]
    project.write("go", "")
    project.cli("run", "s.yaml", "--resume")
    assert ran(project) == ["1:1", "2:1", "2:1", "3:1"]


def test_the_written_files_need_only_bash_and_points_may_take_several_gpus(project, gpus):
    gpus("0 24000 0", FREE, "19000 24000 0")
    write(project, grid="{launch.num_gpus: [2, 0]}")
    project.quick("script", "s.yaml", "-o", "out", "env.setup=['unset CUDA_VISIBLE_DEVICES']")
    assert sorted(os.listdir("out")) == ["gpu_utility.sh", "script.sh"]
    sh("out/script.sh", env={**os.environ, "PATH": os.environ["PATH"].split(os.pathsep)[0] + ":/usr/bin:/bin"})
    assert ran(project) == ["0:", "0:1,2"]
    assert project.status()["counts"] == {"COMPLETED": 2}


def test_a_need_that_no_gpu_can_meet_is_the_run_s_cause(project, gpus):
    gpus(FREE)
    write(project, local="min_free_mb: 30000")
    project.cli("run", "s.yaml", code=1)
    assert "30000 MB free" in project.status()["detail"]
    assert not ran(project)


def test_serial_points_have_the_caller_s_input_and_output(project):
    write(project, 'read -r line; echo "$n read $line"')
    assert project.cli("run", "s.yaml", "--serial", input="a\nb\nc\n").stdout == "1 read a\n2 read b\n3 read c\n"


def test_the_progress_bar_is_redrawn_on_a_terminal(project):
    write(project, "[[ -z ${EXPCOMPILE_REDRAW-} ]]")
    ours, theirs = pty.openpty()
    try:
        assert project.start("run", "s.yaml", stderr=theirs, stdin=subprocess.DEVNULL).wait(60) == 0
        shown = b""
        while b"COMPLETED" not in shown:
            shown += os.read(ours, 4096)
    finally:
        os.close(ours)
        os.close(theirs)
    assert b"\r\x1b[K[####################] 3/3 done" in shown


def test_submit_sweep_gives_a_submitit_job_for_each_point(project):
    import submitit

    jobs = expcompile.load(write(project, 'echo "said $n"; [[ $n != 2 ]]')).submit_sweep("local")
    assert all(isinstance(job, submitit.Job) for job in jobs)
    assert (jobs[0].result(), jobs[2].result()) == (0, 0)
    with pytest.raises(expcompile.ExpcompileError, match="said 2"):
        jobs[1].result()
    assert [(job.state, job.stdout()) for job in jobs[1:]] == [("FAILED", "said 2\n"), ("COMPLETED", "said 3\n")]
    until(lambda: not project.processes())


@pytest.mark.slow
@pytest.mark.parametrize("words", [["script"], ["sbatch"], ["sbatch", "launch.sweep.pack=2"]])
def test_the_scripts_are_clean_under_shellcheck(project, need, words):
    need(program="shellcheck")
    write(project)
    project.write("out.sh", project.quick(words[0], "s.yaml", *words[1:]).stdout.encode())
    sh("shellcheck", "out.sh")


def test_a_run_folders_script_is_not_started_by_hand(project):
    project.write("a.yaml", "launch: {command: ['true'], num_gpus: 0, local: {max_cpu: 100, max_ram: 100}}\nn: 0")
    project.cli("run", "a.yaml", "-m", "n=1,2")
    done = sh("bash", project.runs()[0] / "submit.sh", check=False)
    assert (done.returncode, "start it with expcompile retry" in done.stderr) == (2, True)
