"""Runs on this machine."""

import json
import os
import pickle
import re
import signal
import subprocess
import sys

import pytest
import submitit
from project import DEMOS, sh, until

import expcompile

# A child that leaves the process group and loses its parent, and one that stays.
SPAWN_AND_HANG = "os.system('setsid -f sleep 300; sleep 300 &'); open('ready', 'w'); time.sleep(300)"


def write(project, then="", **more):
    experiment = {"launch": {"num_gpus": 0, **more.pop("launch", {})}, "env": {"vars": {"THEN": then}}, **more}
    return project.write("x.yaml", json.dumps(experiment))


@pytest.mark.each_python
def test_a_run_streams_its_output_and_keeps_everything_in_its_folder(project):
    source = write(project, "print('out'); print('err', file=sys.stderr)", lr=1)
    done = project.cli("run", "x.yaml", "lr=2")
    [run] = project.runs()
    assert (done.stdout, (run / "log.out").read_text(), (run / "log.err").read_text()) == ("out\n", "out\n", "err\n")
    assert "err\n" in done.stderr
    assert (run / "config.yaml").read_bytes() == source.read_bytes()
    assert (run / "hydra_config.yaml").read_text() == "lr: 2\n"
    record = json.loads((run / "record.json").read_text())
    printed = project.quick("script", "x.yaml", "lr=2", "launch.snapshot=true").stdout
    launch_part = re.compile(r"supervise python.*?\n *leave_snapshot", re.S)
    assert launch_part.search((run / "submit.sh").read_text())[0].split() == launch_part.search(printed)[0].split()
    assert (record["format"], record["overrides"], record["site"]) == (2, ["lr=2"], "generic")
    assert project.calls()[0]["env"]["EXPCOMPILE_RUN_DIR"] == str(run)
    assert project.cli("logs").stdout == "out\nerr\n"
    assert project.cli("logs", "x", "--rank", "0").stdout == "out\nerr\n"


def test_a_script_ends_with_the_programs_status_and_run_with_1(project):
    write(project, "print('last words'); sys.exit(7)")
    project.write("x.sh", project.quick("script", "x.yaml").stdout.encode())
    done = sh("bash", "x.sh", check=False)
    assert (done.returncode, done.stdout) == (7, "last words\n")
    assert [project.status()[key] for key in ("state", "exit_status")] == ["FAILED", 7]
    assert (project.runs()[0] / "log.out").read_text() == "last words\n"
    assert "FAILED: exit status 7" in project.cli("run", "x.yaml", code=1).stderr
    project.cli("wait", code=1)


def test_a_hand_started_script_leaves_a_file_that_compiles_to_the_same_run(project):
    project.write("x.yaml", "launch: {num_gpus: '0', args: {n: '${lr}'}}\nenv: {setup: 'export A=${HOME}'}\nlr: 1")
    sh("bash", "-c", project.quick("script", "x.yaml", "lr=2").stdout)
    project.quick("status")  # the first command to open the folder writes config.yaml
    project.cli("run", project.runs()[0] / "config.yaml", "launch.snapshot=false")
    first, second = ((call["argv"][2:], call["config"], call["env"]["A"], call["program"]) for call in project.calls())
    assert first == second == (["--n", "2"], {"lr": 2}, os.environ["HOME"], f"{project.path}/train.py")


@pytest.mark.parametrize("command", ["cancel", "retry"])
def test_what_an_sbatch_script_run_by_bash_left_running_is_ended(project, command):
    leave = "os.system('setsid -f flock held sleep 300 >left 2>&1') or 1"
    write(project, f"sys.exit(bool(os.system('flock -n held true')) if os.path.exists('again') else {leave})")
    sh("bash", "-c", project.quick("sbatch", "x.yaml").stdout, check=False)
    until(lambda: sh("flock", "-n", "held", "true", check=False).returncode)
    project.write("again", "")  # the retry fails unless the lock is free when it starts
    project.cli(command)
    assert project.processes() == []


def test_the_status_is_written_whatever_becomes_of_path(project):
    project.write("x.yaml", f"launch: {{python: {sys.executable}}}\nenv: {{vars: {{PATH: /nowhere}}}}\nlr: 1")
    project.cli("run", "x.yaml")
    assert project.calls()[0]["env"]["PATH"] == "/nowhere"


def test_an_exit_trap_in_the_setup_runs_and_does_not_replace_ours(project):
    project.write("x.yaml", "env:\n  setup: [\"trap 'touch cleaned' EXIT\", 'true']")
    project.cli("run", "x.yaml")
    assert (project.path / "cleaned").exists()


def test_a_script_takes_no_arguments(project):
    write(project)
    done = sh("bash", "-c", project.quick("script", "x.yaml").stdout, "x.sh", "lr=2", check=False)
    assert (done.returncode, project.calls()) == (2, [])


def test_the_callers_mask_is_kept(project, monkeypatch):
    write(project, launch={"num_gpus": 2, "procs_per_node": 1})
    project.cli("run", "x.yaml")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "6,7")
    project.cli("run", "x.yaml")
    assert [call["env"]["CUDA_VISIBLE_DEVICES"] for call in project.calls()] == ["0,1", "6,7"]


@pytest.mark.slow
def test_modules_then_conda_then_setup(project, site_software):
    site_software(["chem"], ["cuda/12"])
    project.write(
        "x.yaml",
        "env: {modules: cuda, conda_env: chem, setup: ['set -eu; export SEEN=$FROM_MODULE:$CONDA_DEFAULT_ENV']}",
    )
    project.cli("run", "x.yaml")
    assert project.calls()[0]["env"]["SEEN"] == "cuda/12:chem"
    assert "cannot load the module mpi/9" in project.cli("run", "x.yaml", "env.modules=mpi/9", code=1).stderr
    assert "conda environment bio" in project.cli("run", "x.yaml", "env.conda_env=bio", code=1).stderr
    assert len(project.calls()) == 1


def test_a_module_command_that_returns_0_on_failure(project):
    project.write("x.yaml", "env: {modules: [gcc]}")
    old_modules = {**os.environ, "BASH_FUNC_module%%": "() { echo 'ERROR:105: Unable to locate' >&2; }"}
    assert "cannot load the module gcc" in project.cli("run", "x.yaml", code=1, env=old_modules).stderr


def test_a_venv_and_a_failing_setup(project):
    sh(sys.executable, "-m", "venv", "--without-pip", "my env")
    project.write("x.yaml", "env: {venv: my env}")
    project.cli("run", "x.yaml")
    assert project.calls()[0]["python"] == f"{project.path}/my env/bin/python"
    assert "nowhere" in project.cli("run", "x.yaml", "env.venv=nowhere", code=3).stderr
    for code in ("source missing.sh", "if then"):
        assert f"env.setup failed: {code}" in project.cli("run", "x.yaml", f"env.setup={code}", code=1).stderr
    assert len(project.calls()) == 1


def test_preflight_lists_every_failure_and_starts_nothing(project):
    project.write(
        "x.yaml",
        """
        data: {splits: {train: {src: /no/d}}}
        todo: ??
        other: ${NO_TOKEN}
        launch:
          script: gone.py
          config_style: file
          preflight: [/no/a, "${NO_ROOT}/b", {path: /no/c, when: job}, "calls/s-{0..9}.tar"]
        """,
    )
    said = project.cli("run", "x.yaml", code=3).stderr
    assert "x.yaml:1:30: error: missing path /no/d" in said
    assert "x.yaml:2:7: error: `todo` is not filled in" in said
    assert all(part in said for part in ("gone.py", "/no/a", "NO_ROOT is not set", "NO_TOKEN is not set", "s-{0..9}"))
    assert "missing path /no/c" not in said
    assert not (project.path / "outputs").exists()
    assert "warning: `todo` is not filled in" in project.quick("sbatch", "x.yaml").stderr
    project.cli("run", "x.yaml", "--no-preflight", "launch.script=train.py", "launch.config_style=none")
    assert len(project.calls()) == 1


def test_a_variable_that_the_setup_may_set_is_a_warning_until_the_job(project):
    project.write("x.yaml", "launch: {preflight: ['${ROOT}/calls']}\nenv: {setup: ['export ROOT=$PWD']}")
    assert "warning: the variable ROOT is not set" in project.cli("run", "x.yaml").stderr
    assert "ROOT is not set" in project.cli("run", "x.yaml", "env.setup=true", code=3).stderr
    assert project.status()["detail"].startswith("preflight:")
    project.cli("preflight", "x.yaml", "env.setup=null", f"env.vars.ROOT={project.path}")
    assert len(project.calls()) == 1


@pytest.mark.each_python
def test_a_module_is_a_program(project):
    project.add_recorder("pkg/train.py")
    project.write("x.yaml", "launch: {module: pkg.train}")
    project.cli("run", "x.yaml")
    [call] = project.calls()
    assert call["program"] == f"{call['env']['EXPCOMPILE_CODE']}{project.path}/pkg/train.py"
    assert "pkg.trian" in project.cli("run", "x.yaml", "launch.module=pkg.trian", code=3).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_whole_tree(project, number):
    write(project, SPAWN_AND_HANG)
    process = project.start("run", "x.yaml")
    until((project.path / "ready").exists)
    process.send_signal(number)
    assert process.wait(60) == 1
    assert project.processes() == []
    assert project.status()["state"] == "CANCELLED"


def test_a_run_under_nohup_outlives_its_terminal(project):
    write(project, "open('ready', 'w')\nwhile not os.path.exists('hung_up'): time.sleep(0.01)\ntime.sleep(1)")
    process = project.start("run", "x.yaml", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    until((project.path / "ready").exists)
    process.send_signal(signal.SIGHUP)
    project.write("hung_up", "")
    assert process.wait(60) == 0
    assert project.status()["state"] == "COMPLETED"


@pytest.mark.parametrize("status", [0, 1])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_program_that_answers_a_cancel_before_the_script_hears_of_it(project, monkeypatch, status, workers):
    """Slurm signals children first. Here the script's own TERM comes only once it pauses after the program's end."""
    only_the_script = "grep -qs x.sh /proc/$PPID/cmdline"  # an orphan's parent is not ours to signal
    project.write("late/sleep", f"#!/bin/sh\n{only_the_script} && kill $PPID", executable=True)
    monkeypatch.setenv("PATH", f"{project.path}/late{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    launch = {"command": ["sh", "-c", f"exit {status}"]}
    write(project, launch={"stages": [{**launch, "name": "a", "workers": 1}]} if workers else launch)
    sh("bash", project.write("x.sh", project.quick("script", "x.yaml").stdout.encode()), check=False)
    unit = project.status()["units"][0] if workers else project.status()
    assert unit["state"] == "CANCELLED"


@pytest.mark.parametrize(
    ("requeue", "helper", "then"), [(False, "sleep", "kill $PPID"), (True, "scontrol", "echo ' JobState=COMPLETING '")]
)
def test_a_cancel_that_first_hits_the_scripts_own_helper(project, fake_command, monkeypatch, requeue, helper, then):
    fake_command(helper, f"[[ -e hit ]] || {{ : >hit; kill $$; }}; {then}")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    write(project, launch={"command": ["true"], "requeue": requeue})
    sh("bash", project.write("spool/slurm_script", project.quick("sbatch", "x.yaml").stdout.encode()), check=False)
    assert (project.runs()[0] / "status.txt").read_text().startswith("state=CANCELLED")


@pytest.mark.parametrize(
    ("then", "cause"),
    [("", "KeyError: 'lr'"), ("echo over quota >&2;", "exit status 3: over quota (after KeyError: 'lr')")],
)
@pytest.mark.each_python
def test_a_traceback_is_not_the_whole_cause_if_the_program_went_on(project, then, cause):
    project.write("raises.py", "{}['lr']")
    write(project, launch={"command": ["sh", "-c", f"python raises.py; {then} exit 3"]})
    project.cli("run", "x.yaml", code=1)
    assert project.status()["detail"] == cause


def test_a_run_that_is_killed_outright_runs_until_its_program_has_ended(project):
    write(project, SPAWN_AND_HANG)
    pid = json.loads(project.cli("run", "x.yaml", "--detach", "--json").stdout)["pid"]
    until((project.path / "ready").exists)
    os.kill(pid, signal.SIGKILL)
    assert (
        until(lambda: "program still runs" in (status := project.status())["detail"] and status)["state"] == "RUNNING"
    )
    assert "RUNNING" in project.quick("retry", code=2).stderr
    project.quick("cancel")
    assert (project.processes(), project.status()["state"], len(project.calls())) == ([], "CANCELLED", 1)


def test_slurms_notice_of_an_out_of_memory_kill_is_the_cause(project):
    """The lab has no cgroups, so the program writes the notice itself."""
    notice = "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.batch."
    write(project, f"print({notice!r}, file=sys.stderr); os.kill(os.getpid(), 9)")
    assert "FAILED: out of memory" in project.cli("run", "x.yaml", code=1).stderr


def test_retry_runs_what_was_recorded(project):
    write(project, "assert os.path.exists('fixed'), 'not yet'", lr=1)
    report = project.cli("run", "x.yaml", code=1).stderr.partition("\nNext:")[0]
    assert "AssertionError: not yet" in report.splitlines()[-1]
    project.write("x.yaml", "broken: [")
    project.write("fixed", "")
    project.cli("retry")
    [run] = project.runs()
    assert [call["config"] for call in project.calls()] == [{"lr": 1}] * 2
    assert "not yet" in (run / "attempts/1/log.err").read_text()
    assert project.status()["state"] == "COMPLETED"


def test_resume_compiles_again_and_skips_what_is_done(project):
    write(project, lr=1)
    for overrides in ([], ["--resume"], ["--resume", "lr=2"]):
        project.cli("run", "x.yaml", *overrides)
    assert [call["config"] for call in project.calls()] == [{"lr": 1}, {"lr": 2}]
    assert len(project.runs()) == 1


def test_runs_in_one_second_get_folders_of_their_own(project):
    project.write("x.yaml", "launch: {command: ['true']}")
    project.write("x.sh", project.quick("script", "x.yaml").stdout.encode())
    by_hand = [subprocess.Popen(["bash", "x.sh"]) for _ in range(4)]
    jobs = [expcompile.load("x.yaml").submit("local") for _ in range(4)]
    assert [process.wait() for process in by_hand] + [job.result() for job in jobs] == [0] * 8
    assert len(project.runs()) == 8


def test_runs_in_another_output_folder_are_found(project, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("scratch")
    write(project, launch={"output_dir": str(elsewhere)})
    project.cli("run", "x.yaml")
    assert project.status()["folder"] == project.status(elsewhere)["folder"] == str(next(elsewhere.glob("x_*")))


@pytest.mark.parametrize(
    "damage",
    [b"", b'{"format": 1, "na', b"[]", b'{"format": 1}', b"\xff\x00", b'{"format": 2}', b'{"format": 3}', None],
)
def test_a_damaged_record_is_named_and_the_others_are_listed(project, damage):
    for name in "ab":
        expcompile.load({"name": name, "launch": {"command": ["true"]}}).submit("local").result()
    broken, whole = project.runs()
    (broken / "record.json").unlink() if damage is None else (broken / "record.json").write_bytes(damage)
    done = project.quick("status")
    assert whole.name in done.stdout
    assert broken.name in done.stderr
    assert broken.name in project.quick("logs", broken.name, code=2).stderr


def test_several_nodes_need_slurm(project):
    assert "expcompile submit" in project.cli("run", DEMOS / "two_nodes.yaml", "--no-preflight", code=2).stderr


def test_a_dry_run_creates_nothing(project):
    write(project, lr=1)
    assert "train.py -c" in project.quick("run", "x.yaml", "--dry-run").stdout
    assert "# sbatch --job-name=x" in project.quick("submit", "x.yaml", "--dry-run").stdout
    refused = project.quick("submit", "x.yaml", "slurm.extra.test-only=true", "--dry-run", code=2)
    assert "with `test-only` in the `slurm` section" in refused.stderr
    assert not (project.path / "outputs").exists()


@pytest.mark.each_python
def test_local_jobs_tell_the_truth(project):
    write(project, "print('hello')")
    job = expcompile.load("x.yaml").submit("local")
    assert isinstance(job, submitit.Job)
    assert (job.result(), job.state, job.stdout(), job.exception()) == (0, "COMPLETED", "hello\n", None)
    assert pickle.loads(pickle.dumps(job)).state == expcompile.attach("x").state == "COMPLETED"

    job = expcompile.load("x.yaml", ["env.vars.THEN=raise KeyError('boom')"]).submit("local")
    with pytest.raises(submitit.core.utils.FailedJobError, match="KeyError: 'boom'") as raised:
        job.result()
    assert isinstance(raised.value, expcompile.ExpcompileError)
    assert job.state == "FAILED"

    job = expcompile.load("x.yaml", [f"env.vars.THEN={SPAWN_AND_HANG}"]).submit("local")
    until((project.path / "ready").exists)
    assert (job.state, job.done()) == ("RUNNING", False)
    job.cancel()
    assert (job.state, job.done(), project.processes()) == ("CANCELLED", True, [])


def test_the_local_executor_has_the_files_environment(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    executor = expcompile.load({"env": {"vars": {"A": "it's"}, "setup": "export B=2"}}).executor("local")
    job = executor.submit(lambda: [os.environ[name] for name in ("A", "B", "CUDA_VISIBLE_DEVICES")])
    assert job.result() == ["it's", "2", "3"]


def test_a_signal_that_the_caller_ignores_or_blocks_reaches_the_script(project):
    def as_under_perf_and_nohup():
        for number in (signal.SIGHUP, signal.SIGUSR2, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    project.write("x.yaml", "launch: {command: [grep, -E, 'Sig(Blk|Ign)', /proc/self/status], num_gpus: 0}")
    masks = project.cli("run", "x.yaml", preexec_fn=as_under_perf_and_nohup).stdout.split()[1::2]
    needed = sum(1 << number - 1 for number in (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM))
    assert [int(mask, 16) & needed for mask in masks] == [0, 0]
