"""The warning before the time limit reaches every rank and nothing else, and what follows it is read truly."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from project import sh, until


def submit(project, program, requeue=True, **launch):
    """The program follows a few definitions. It has ended at once if the job has been restarted."""
    project.write("train.py", PRELUDE + program)
    project.write("e.yaml", json.dumps({"launch": {"script": "train.py", "num_gpus": 0, "requeue": requeue, **launch}}))
    return project.sbatch("e.yaml")


PRELUDE = """
import multiprocessing, os, subprocess, sys, time
from pathlib import Path
from signal import *

if "SLURM_RESTART_COUNT" in os.environ:
    sys.exit()
rank = os.environ.get("RANK", "0")

def wait_for(pattern):
    while not list(Path().glob(pattern)):
        time.sleep(0.05)

def work():
    Path(f"ready.{rank}").touch()
    wait_for("go")

def save(number, frame):
    Path(f"saved.{Signals(number).name}.{multiprocessing.current_process().name}.{rank}").touch()

def save_and_exit(number, frame, status=0):
    save(number, frame)
    sys.exit(status)
"""


def warn(project, job, ranks=1):
    until(lambda: len(list(project.path.glob("ready.*"))) == ranks)
    sh("scancel", "--batch", "--signal=USR1", job)
    until(lambda: "time is nearly up" in (project.runs()[-1] / "log.out").read_text())


def outcome(project, job):
    """Whether the job was requeued, or else its state and cause."""

    def ended():
        said = sh("scontrol", "show", "job", job).stdout
        return re.search("Restarts=1|JobState=(?!PENDING|RUNNING|COMPLETING)", said) and said

    if "Restarts=0" not in until(ended):
        return "requeued"
    status = project.status()
    return f"{status['state']} {status['detail']}".strip()


def saved(project):
    return sorted(path.name.removeprefix("saved.") for path in project.path.glob("saved.*"))


HELPER = "subprocess.Popen(['bash', '-c', 'trap exit USR1 TERM; : >helper; while sleep 0.1; do :; done'])"
HELPER += "; wait_for('helper')"


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("work()", "COMPLETED"),
        ("signal(SIGUSR1, SIG_IGN); work()", "COMPLETED"),
        (f"{HELPER}; work()", "COMPLETED"),
        ("work(); 1 / 0", "FAILED .*ZeroDivisionError"),
        ("signal(SIGUSR1, lambda *_: 1 / 0); work(); time.sleep(99)", "FAILED .*ZeroDivisionError"),
        ("signal(SIGUSR1, lambda *_: os.kill(os.getpid(), 9)); work(); time.sleep(99)", "FAILED .*SIGKILL"),
        ("signal(SIGUSR1, lambda *given: save_and_exit(*given, 138)); work(); time.sleep(99)", "requeued"),
        ("work(); signal(SIGUSR1, save_and_exit); time.sleep(99)", "requeued"),
    ],
    ids=["no-handler", "ignores", "helper", "crashes", "handler-crashes", "killed", "exits-138", "late-handler"],
)
def test_only_a_checkpoint_leads_to_a_restart(project, program, expected):
    job = submit(project, program)
    warn(project, job)
    project.write("go", "")
    assert re.match(expected, outcome(project, job))


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("signal(SIGUSR1, lambda *_: print('ignored')); work(); wait_for('outputs/*/ranks/0.warned')", "COMPLETED"),
        ("signal(SIGUSR1, save); work(); wait_for('saved.*'); Path(unit, 'finished').touch()", "COMPLETED"),
        ("signal(SIGUSR1, save); Path(unit, 'finished').touch(); os.utime(unit + '/finished', (1, 1))", "requeued"),
    ],
    ids=["only-prints", "says-so", "said-so-at-an-earlier-start"],
)
def test_a_program_with_a_handler_can_finish(project, program, expected):
    wait = "; work(); wait_for('saved.*')" * (expected == "requeued")
    job = submit(project, f"unit = os.environ['EXPCOMPILE_UNIT_DIR']\n{program}{wait}", snapshot=True)
    warn(project, job)
    project.write("go", "")
    assert outcome(project, job) == expected


@pytest.mark.parametrize("status", [0, 7])
def test_a_rank_that_ends_just_as_it_is_warned_keeps_its_exit_status(project, status):
    """bash's `wait` drops the status of a child that ends while a trapped signal is pending."""
    if sh("chrt", "--fifo", "1", "true", check=False).returncode:
        pytest.skip("it needs the right to real-time scheduling")
    project.write("e.yaml", "launch: {script: train.py, num_gpus: 0, requeue: true}")
    script = project.quick("sbatch", "e.yaml").stdout
    functions = re.findall(r"(?ms)^(?:await_exit|relay_warning|warn_rank|find_handlers)\(\).*?^}", script)
    # The rank has the shell's CPU to itself, so the shell wakes only after both have happened.
    rank = f'chrt --fifo 1 sh -c "sleep 0.05; kill -WINCH $$; exit {status}"'
    code = "\n".join([*functions, "requeue_signals=(USR1) log=log", "exec 3> >(cat)", f"relay_warning {rank}"])
    cpu = str(min(os.sched_getaffinity(0)))
    assert sh("timeout", "60", "taskset", "-c", cpu, "bash", "-c", code, check=False).returncode == status


@pytest.mark.cluster
@pytest.mark.each_slurm
def test_a_program_without_a_handler_is_requeued_just_before_the_limit(project):
    job = submit(project, "work()", {"signal_before": 2})
    warn(project, job)
    assert outcome(project, job) == "requeued"


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("handled", "named", "expected"),
    [("SIGTERM,", None, "SIGTERM"), ("SIGTERM, SIGUSR2", None, "SIGUSR2"), ("SIGUSR1, SIGTERM", "TERM", "SIGTERM")],
)
def test_the_signal_is_the_one_that_the_program_handles(project, handled, named, expected):
    project.write("wrap", '#!/bin/bash\ntrap "exit 9" TERM USR1\n"$@" & wait $!', executable=True)
    program = f"for number in {handled}: signal(number, save_and_exit)\nwork()"
    job = submit(project, program, {"signal": named}, launcher="srun", num_nodes=2, wrapper=["./wrap"])
    warn(project, job, 2)
    assert (outcome(project, job), saved(project)) == ("requeued", [f"{expected}.MainProcess.{rank}" for rank in "01"])


@pytest.mark.cluster
@pytest.mark.parametrize(
    "code",
    ["trap ': >saved.USR1; exit' USR1; : >ready.0; sleep 99 & wait", "trap : EXIT; ./inner; exit"],
    ids=["shell", "python-under-a-shell"],
)
def test_a_command_gets_the_signal(project, code):
    handler = "signal(SIGUSR1, save_and_exit); work()"
    project.write("inner", f"#!/usr/bin/env python{PRELUDE}{handler}", executable=True)
    project.write("job.sh", code)
    job = submit(project, "", script=None, command=["bash", "job.sh"])
    warn(project, job)
    assert (outcome(project, job), len(saved(project))) == ("requeued", 1)


WITH_WORKERS = """
def idle(name):
    Path(f"{name}.{rank}").touch()
    time.sleep(99)

if __name__ == "__main__":
    signal(SIGUSR1, save)
    ways = ("fork", "spawn")
    workers = [multiprocessing.get_context(how).Process(target=idle, args=[how], daemon=True) for how in ways]
    for worker in workers:
        worker.start()
    wait_for(f"fork.{rank}"), wait_for(f"spawn.{rank}")
    work()
    assert all(worker.is_alive() for worker in workers)
"""


@pytest.mark.cluster
@pytest.mark.parametrize("launcher", ["python", "srun"])
def test_a_rank_s_workers_do_not_get_the_signal(project, launcher):
    job = submit(project, WITH_WORKERS, launcher=launcher)
    warn(project, job)
    until(lambda: saved(project))
    project.write("go", "")
    assert (outcome(project, job), saved(project)) == ("requeued", ["SIGUSR1.MainProcess.0"])


@pytest.mark.cluster
def test_a_rank_that_loses_a_peer_which_has_checkpointed_has_not_crashed(project):
    program = """
if rank == "0":
    signal(SIGUSR1, save_and_exit)
    work()
Path("ready.1").touch()
wait_for("saved.*")
raise RuntimeError("Connection closed by peer [10.0.0.1]:5000")
"""
    job = submit(project, program, launcher="srun", procs_per_node=2)
    warn(project, job, 2)
    assert outcome(project, job) == "requeued"


@pytest.mark.cluster
@pytest.mark.each_slurm
def test_the_user_s_slurm_variables_change_nothing(project):
    project.write("train.py", PRELUDE + "signal(SIGUSR1, save_and_exit); work()")
    launch = {"script": "train.py", "num_gpus": 0, "requeue": True, "launcher": "srun"}
    project.write("e.yaml", json.dumps({"launch": launch, "env": {"vars": {"SCANCEL_PARTITION": "debug"}}}))
    job = project.sbatch("e.yaml")
    warn(project, job)
    assert outcome(project, job) == "requeued"


@pytest.mark.cluster
@pytest.mark.parametrize(("launcher", "expected"), [("srun", "requeued"), ("python", "COMPLETED")])
@pytest.mark.each_slurm
def test_preemption_is_seen_in_any_time_format(project, monkeypatch, launcher, expected):
    """In the grace time Slurm sends TERM to steps alone. The stand-in adds a PreemptTime, as Slurm formats it."""
    add_time = "sed -E 's/ PreemptTime=None//; s/ StartTime=([^ ]*)/& PreemptTime=\\1/'"
    body = f'#!/bin/bash\nset -o pipefail\n{shutil.which("scontrol")} "$@" | {add_time}'
    project.write("bin/scontrol", body, executable=True)
    with monkeypatch.context() as job_only:
        job_only.setenv("PATH", f"{project.path}/bin", prepend=":")
        job_only.setenv("SLURM_TIME_FORMAT", "%a-%H:%M")
        job = submit(project, "", launcher=launcher)
    assert outcome(project, job) == expected


@pytest.mark.cluster
@pytest.mark.slow
def test_lightning_saves_but_cannot_requeue_itself_past_max_restarts(project, need):
    """test_real_trainings.py has the restart that is allowed."""
    need("lightning")
    text = (Path(__file__).parent / "programs/with_lightning.py").read_text()
    text = text.replace("max_steps=1", "max_epochs=-1, default_root_dir=os.environ['EXPCOMPILE_RUN_DIR']")
    step = "        open('ready.0', 'w'), __import__('time').sleep(0.1)\n        return self.weight"
    project.write("train.py", text.replace("        return self.weight", step))
    launch = {"script": "train.py", "launcher": "srun", "num_gpus": 0, "wrapper": ["nice"]}
    project.write("e.yaml", json.dumps({"launch": launch | {"requeue": {"max_restarts": 0, "signal_before": 10}}}))
    job = project.sbatch("e.yaml")
    warn(project, job)
    status = project.until_state("TIMEOUT", "FAILED", "COMPLETED", "CANCELLED")
    assert (status["state"], status["restarts"]) == ("TIMEOUT", 0)
    assert "Restarts=0" in sh("scontrol", "show", "job", job).stdout
    assert len(list(project.runs()[-1].glob("hpc_ckpt_*.ckpt"))) == 1
