"""When Slurm, a node or the disk lets us down, the status is still true and no job is doubled or lost."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys

import pytest
from project import DEMOS, LAB, sh, until

import expcompile

pytestmark = pytest.mark.cluster

HANG = "open('ready', 'w'); time.sleep(300)"
TIMED_OUT = "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1"
ONLY_REAL_SUBMISSIONS = '[[ $* != *--test-only* ]] || exec $real "$@"'


def write(project, then="", launch=None, **slurm):
    experiment = {"launch": launch or {"num_gpus": 0}, "env": {"vars": {"THEN": then}}, "slurm": slurm}
    project.write("x.yaml", json.dumps(experiment))


def jobs_of(project):
    lines = sh("squeue", "-h", "-t", "all", "-o", "%i %Z").stdout.splitlines()
    return [line.split()[0] for line in lines if line.endswith(f" {project.path}")]


@pytest.fixture
def forget(fake_command):
    """From now on it is as if the controller had purged every job, at a site with or without accounting."""

    def forget(accounting=False):
        fake_command("squeue", "exit 0")
        fake_command(
            "sacct", 'exec $real "$@"' if accounting else "echo 'Slurm accounting storage is disabled' >&2; exit 1"
        )

    return forget


@contextlib.contextmanager
def controller_stopped():
    pid = int((LAB / "pid/slurmctld").read_text())
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.each_slurm
def test_the_time_limit(project, forget):
    write(project, HANG)
    job = expcompile.load("x.yaml").submit()
    until((project.path / "ready").exists)
    sh("scontrol", "update", f"job={job.job_id}", "EndTime=now+1")
    assert "TIMEOUT: time limit" in project.cli("wait", code=1).stderr
    assert project.processes() == []
    forget()
    assert [project.status()[key] for key in ("state", "detail")] == ["TIMEOUT", "time limit"]


@pytest.mark.each_slurm
def test_status_is_true_after_slurm_has_forgotten(project, forget):
    write(project, "exec(os.environ['DO'])")
    endings = {"COMPLETED": "pass", "FAILED": "1 / 0", "CANCELLED": HANG}
    jobs = {
        state: expcompile.load("x.yaml", [f"name={state}", f"env.vars.DO={do}"]).submit()
        for state, do in endings.items()
    }
    held = expcompile.load("x.yaml", ["name=held", "slurm.hold=true", "env.vars.DO=pass"]).submit()
    until((project.path / "ready").exists)
    sh("scancel", jobs["CANCELLED"].job_id, held.job_id)
    for job in jobs.values():
        job.wait()
    until(lambda: "CANCELLED" in sh("sacct", "-nX", "-j", held.job_id).stdout)
    forget(accounting=True)
    assert project.status("held")["state"] == "CANCELLED"
    forget()
    assert [project.status(state)["state"] for state in (*endings, "held")] == [*endings, "CANCELLED"]
    assert "ZeroDivisionError" in project.status("FAILED")["detail"]


@pytest.mark.disruptive
@pytest.mark.each_slurm
def test_a_node_is_set_down(project, forget):
    write(project, HANG, {"launcher": "srun", "num_nodes": 2}, nodelist="node[2-3]", no_requeue=True)
    project.cli("submit", "x.yaml")
    until(lambda: len(project.calls()) == 2)
    try:
        sh("scontrol", "update", "nodename=node3", "state=down", "reason=drill")
        assert "NODE_FAIL: node failure" in project.cli("wait", code=1).stderr
        until(lambda: not project.processes(), 30)
    finally:
        sh("scontrol", "update", "nodename=node3", "state=resume", check=False)  # it may be back already
        until(lambda: sh("sinfo", "-hn", "node3", "-p", "gpu", "-o", "%t").stdout.strip() in ("idle", "mix"))
    forget()
    assert project.status()["state"] == "NODE_FAIL"


@pytest.mark.slow
def test_a_two_node_job_checkpoints_requeues_and_gets_the_same_result(project, need):
    need("torch")
    straight = project.cli("run", DEMOS / "requeue.yaml", "pause=0").stdout
    # The first start is too slow to finish before its warning, and the second does not pause at all.
    pause = ["env.setup=['export PAUSE=$((SLURM_RESTART_COUNT ? 0 : 1))']", "pause='${oc.decode:${oc.env:PAUSE}}'"]
    job = expcompile.load(DEMOS / "requeue.yaml", ["launch.num_nodes=2", "launch.procs_per_node=1", *pause]).submit()
    until(lambda: "starting at step 0" in (job.stdout() or ""))
    sh("scancel", "--batch", "--signal=USR1", job.job_id)
    job.result()
    _, stopped, resumed, result = re.findall(r"(?m)^(?:starting|checkpoint|pi=).*", job.stdout())
    assert resumed.split()[-1] == stopped.split()[-1] != "0"
    assert result == straight.splitlines()[-1]
    status = project.status()
    assert (status["restarts"], len(project.runs()), project.processes()) == (1, 2, [])
    assert status["elapsed"] > status["end"] - status["start"] > 0, "the time of both starts"


CHECKPOINTING = """
import signal
def save(*_):
    os.write(1, f"saved {os.environ.get('RANK', 0)};".encode())
    os._exit(0)
signal.signal(signal.SIGUSR1, save)
signal.signal(signal.SIGTERM, save)
open(f'ready.{os.getpid()}', 'w')
time.sleep(300)
"""


def ready(project):
    return len(list(project.path.glob("ready.*")))


@pytest.mark.parametrize(
    ("launcher", "restarts"), [("python", 1), ("srun", 1), pytest.param("torchrun", 0, marks=pytest.mark.slow)]
)
def test_restarts_end_at_max_restarts_and_are_not_called_a_success(project, need, launcher, restarts):
    need("torch")
    ranks = 1 if launcher == "python" else 2
    launch = {"launcher": launcher, "num_gpus": 0, "procs_per_node": ranks, "requeue": {"max_restarts": restarts}}
    write(project, CHECKPOINTING, launch)
    job = project.sbatch("x.yaml")
    for start in range(restarts + 1):
        until(lambda: ready(project) == (start + 1) * ranks)  # noqa: B023
        sh("scancel", "--batch", "--signal=USR1", job)
    assert f"max_restarts ({restarts})" in project.cli("wait", code=1).stderr
    assert sorted(re.findall(r"saved *(\d)", project.cli("logs").stdout)) == sorted("01"[:ranks] * (restarts + 1))
    assert (len(project.runs()), project.processes()) == (1, [])


@pytest.mark.each_slurm
def test_cancel_never_requeues(project):
    saves_until_cancelled = "time.sleep(300 if _[0] == signal.SIGUSR1 else 2); os._exit(0)"
    write(project, CHECKPOINTING.replace("os._exit(0)", saves_until_cancelled), {"num_gpus": 0, "requeue": True})
    job = expcompile.load("x.yaml").submit()
    until(lambda: ready(project))
    sh("scancel", "--batch", "--signal=USR1", job.job_id)
    until(lambda: "saved" in job.stdout())
    project.cli("cancel")
    job.wait()
    assert (job.state, len(project.calls())) == ("CANCELLED", 1)
    assert sh("squeue", "-h", "-t", "all", "-j", job.job_id, "-o", "%T").stdout == "CANCELLED\n"


@pytest.mark.each_slurm
def test_a_program_that_exits_0_as_its_job_is_cancelled_has_not_finished(project):
    write(project, "os.system('scancel $SLURM_JOB_ID'); os._exit(0)", {"num_gpus": 0, "requeue": True})
    project.cli("submit", "x.yaml", "--wait", code=1)
    until(lambda: not project.processes())
    assert "state=CANCELLED" in (project.runs()[0] / "status.txt").read_text()


@pytest.mark.disruptive
@pytest.mark.each_slurm
def test_preemption(project):
    then = f"if 'SLURM_RESTART_COUNT' not in os.environ: exec({CHECKPOINTING!r})"
    launch = {"launcher": "srun", "num_gpus": 0, "procs_per_node": 2, "requeue": True}
    write(project, then, launch, partition="scavenge", nodelist="node3", cpus_per_task=64)
    job = expcompile.load("x.yaml").submit()
    until(lambda: ready(project) == 2)
    sh("sbatch", "-w", "node3", "--exclusive", "--wrap", "true")
    job.result()
    assert sorted(re.findall(r"saved *(\d)", job.stdout())) == ["0", "1"]
    assert (len(project.calls()), project.status()["restarts"]) == (4, 1)


@pytest.mark.each_slurm
def test_sbatch_accepts_a_job_and_then_reports_a_timeout(project, fake_command):
    write(project)
    fake_command("sbatch", f'{ONLY_REAL_SUBMISSIONS}; $real "$@" >/dev/null; {TIMED_OUT}')
    project.cli("submit", "x.yaml", "--wait")
    assert jobs_of(project) == [project.status()["job"]]


def test_sbatch_times_out_once_without_accepting(project, fake_command):
    write(project)
    fake_command("sbatch", f'{ONLY_REAL_SUBMISSIONS}; [[ -e tried ]] && exec $real "$@"; touch tried; {TIMED_OUT}')
    project.cli("submit", "x.yaml", "--wait")
    assert jobs_of(project) == [project.status()["job"]]


@pytest.mark.each_slurm
def test_a_refusal_is_shown_with_a_hint_and_can_be_retried(project):
    write(project, partition="nowhere")
    said = project.cli("submit", "x.yaml", "--no-live", code=4).stderr
    assert "nvalid partition" in said and "sinfo" in said
    assert project.status()["detail"].startswith("not started: sbatch: error")
    project.cli("retry", code=4)
    assert jobs_of(project) == []


@pytest.mark.disruptive
@pytest.mark.each_slurm
def test_the_controller_stops_during_submit_and_status(project, fake_command, monkeypatch):
    monkeypatch.setenv("EXPCOMPILE_SLURM_TIMEOUT", "1")
    write(project, "while not os.path.exists('go'): time.sleep(0.1)")
    with controller_stopped():
        assert "may yet accept" in project.cli("submit", "x.yaml", "--no-live", code=4).stderr
        assert "UNKNOWN" in (table := project.cli("status", code=4).stdout) and "out of reach" in table
        project.cli("retry", code=4)
    monkeypatch.delenv("EXPCOMPILE_SLURM_TIMEOUT")
    sh("scontrol", "ping")
    project.cli("retry", code=None)
    project.until_state("RUNNING")
    project.write("go", "")
    project.cli("wait")
    assert jobs_of(project) == [project.status()["job"]]
    assert len(project.calls()) == 1


KILLED_AT_STEP = """
import os, sys
from expcompile.cli import main

steps = int(sys.argv.pop(1))

def die_at_step(event, arguments):
    global steps
    # Caches are written by rename too, but not every time, so counting those would skip steps.
    is_saving = event == "os.rename" and os.path.abspath(arguments[1]).startswith(os.path.abspath("outputs"))
    if is_saving or (event == "subprocess.Popen" and arguments[0] == "sbatch"):
        steps -= 1
        if steps < 0:
            os.kill(os.getpid(), 9)

sys.addaudithook(die_at_step)
sys.exit(main())
"""


def test_submit_is_killed_at_each_of_its_steps(project):
    write(project, hold=True)
    for step in range(50):
        command = [sys.executable, "-c", KILLED_AT_STEP, str(step), "submit", "x.yaml", "--no-live", f"name=step{step}"]
        if subprocess.run(command, capture_output=True).returncode == 0:
            break
    assert 5 < step < 49
    before = json.loads(project.quick("status", "--json", code=4).stdout)
    # Killed before it says that it will call sbatch, before the call, after the call, and not at all.
    assert [status["state"] for status in before] == ["FAILED", "UNKNOWN", "PENDING", "PENDING"]
    assert sorted(status["job"] for status in before if status["job"]) == sorted(jobs_of(project))
    for status in before:
        project.quick("retry", status["run"], code=2 if status["job"] else 0)
    after = json.loads(project.quick("status", "--json").stdout)
    assert sorted(status["job"] for status in after) == sorted(jobs_of(project))


def test_submit_is_killed_while_sbatch_is_under_way(project, fake_command):
    write(project, hold=True)
    fake_command("sbatch", f'{ONLY_REAL_SUBMISSIONS}; kill -9 $PPID; sleep 2; exec $real "$@" >/dev/null')
    project.cli("submit", "x.yaml", code=-9)
    assert project.status()["state"] == "PENDING"
    assert "PENDING" in project.cli("retry", code=2).stderr
    project.cli("cancel")
    assert jobs_of(project) == [project.until_state("CANCELLED")["job"]]


def test_a_job_whose_id_was_never_recorded_still_names_its_run(project, fake_command):
    write(project, hold=True)
    fake_command("sbatch", f'{ONLY_REAL_SUBMISSIONS}; $real "$@" >/dev/null; kill -9 $PPID')
    project.cli("submit", "x.yaml", code=-9)
    [job], [run] = jobs_of(project), project.runs()
    for name in ([], ["x"], [job]):
        assert f"{run.name} is still PENDING" in project.quick("wait", *name, "--timeout=0", code=1).stderr
    assert project.status(job)["run"] == run.name
    sh("scontrol", "release", job)
    project.cli("wait", job)


@pytest.mark.parametrize(("options", "cause"), [("size=8k", "No space left"), ("ro", "Read-only")])
def test_the_output_folder_is_full_or_read_only(project, options, cause):
    write(project)
    inside = f"mkdir outputs; mount -t tmpfs -o {options} none outputs; ! $0 -m expcompile submit x.yaml"
    inside += " --no-preflight; find outputs -mindepth 1 ! -name .snapshots ! -name .gitignore"  # which all runs share
    done = sh("unshare", "--mount", "bash", "-ec", inside, sys.executable)
    assert cause in done.stderr and "Nothing was started" in done.stderr
    assert (done.stdout, jobs_of(project)) == ("", [])
