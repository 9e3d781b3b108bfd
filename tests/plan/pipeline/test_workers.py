"""Workers: their pins, their queue, their logs, and how they end."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from project import sh, until

PINNED = """
launch:
  stages:
    - name: build
      command: [bash, -c, 'echo "$0 $CUDA_VISIBLE_DEVICES/$HIP_VISIBLE_DEVICES" >"pin.$1"']
      args: ["${worker:gpu}", "${worker:id}"]
      workers: 2
"""
# One child is in a session of its own, and another is an orphan as well.
LINGERING = """
sleep 600 &
setsid sleep 600 &
(setsid sleep 600 &)
touch "started.$1"
wait
"""
WAITING = """
name: waiting
launch:
  num_gpus: 0
  stages:
    - {name: build, command: [bash, lingering.sh, "${worker:id}"], workers: 4, max_parallel: 3}
    - {name: merge, command: [touch, merged]}
"""


def stage(**values):
    return [f"launch.stages.build.{key}={value}" for key, value in values.items()]


def pins(project):
    return [path.read_text().strip() for path in sorted(project.path.glob("pin.*"))]


@pytest.mark.parametrize(
    ("given", "words", "expected"),
    [
        ({}, [], ["0 0/", "1 1/"]),
        ({}, ["launch.num_gpus=8", "launch.num_nodes=2"], ["0 0/", "1 1/"]),
        ({}, ["launch.num_gpus=0", *stage(gpu_ids="5,2")], ["5 5/", "2 2/"]),
        ({}, ["launch.device=dcu"], ["0 /0", "1 /1"]),
        ({}, stage(num_gpus=2, gpu_ids="[4,5,6,7]"), ["4,5 4,5/", "6,7 6,7/"]),
        ({}, stage(device="cpu", gpu_ids="0,1"), ["/", "/"]),
        ({"CUDA_VISIBLE_DEVICES": "6,4"}, ["launch.device=rocm"], ["6 6,4/6", "4 6,4/4"]),
        ({"ROCR_VISIBLE_DEVICES": "6,4"}, ["launch.device=rocm"], ["0 /0", "1 /1"]),
        ({"CUDA_VISIBLE_DEVICES": "6,4,2"}, [], ["6 6/", "4 4/"]),
        ({"CUDA_VISIBLE_DEVICES": "6,4,2"}, stage(gpu_ids="2,1"), ["2 2/", "1 1/"]),
        (
            {"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b,GPU-c", "SLURM_JOB_ID": "1", "SLURMD_NODENAME": "here"},
            stage(gpu_ids="2,0"),
            ["GPU-c GPU-c/", "GPU-a GPU-a/"],
        ),
    ],
    ids=str,
)
def test_each_worker_is_pinned_as_the_dry_run_says(project, monkeypatch, given, words, expected):
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    project.write("pinned.yaml", PINNED)
    for command in (["script"], ["run", "--dry-run"]):
        sh("bash", "-c", project.quick(*command, "pinned.yaml", *words).stdout)
        assert pins(project) == expected
        for path in project.path.glob("pin.*"):
            path.unlink()


def test_no_worker_starts_if_there_are_too_few_gpus(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    project.write("pinned.yaml", PINNED)
    assert "no GPU 1 among the 1 in CUDA_VISIBLE_DEVICES=3" in project.cli("run", "pinned.yaml", code=1).stderr
    assert not pins(project)


@pytest.mark.cluster
def test_in_a_job_ids_count_within_the_gpus_that_it_was_given(project):
    project.write("pinned.yaml", PINNED)
    project.write("inner.sh", project.quick("sbatch", "pinned.yaml", *stage(gpu_ids="1,0")).stdout.encode())
    # Two of the node's GPUs, and not its first, as when another job has that one.
    last_two = 'CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES#*,}; echo "$CUDA_VISIBLE_DEVICES" >given; bash inner.sh'
    sh("sbatch", "--wait", "--gres=gpu:3", "--wrap", last_two)
    first, second = (project.path / "given").read_text().strip().split(",")
    assert pins(project) == [f"{second} {second}/", f"{first} {first}/"]


@pytest.mark.cluster
def test_chained_jobs_hold_a_gpu_for_each_worker_and_none_for_a_cpu_stage(project, runner):
    project.write(
        "job.yaml",
        """
        launch:
          num_gpus: 4
          command: [bash, -c, 'echo "$0 $CUDA_VISIBLE_DEVICES $SLURM_JOB_GPUS"']
          stages:
            - {name: build, workers: 2, gpu_ids: [6, 7], args: ["${worker:gpu}"]}
            - {name: merge, num_gpus: 0, args: [none]}
        slurm: {gres: "gpu:4"}
        """,
    )
    runner("chained").run("job.yaml")
    for worker in (0, 1):
        announced, printed = project.cli("logs", "--worker", worker).stdout.splitlines()
        gpu, mask, allocated = printed.split()
        assert gpu == mask == allocated and gpu.isdigit()
        assert announced.startswith(f"worker {worker}: GPU {gpu}, PID ")
    assert project.cli("logs", "--stage", "merge").stdout.split() == ["none"]


def test_queued_shards_take_whichever_gpu_is_free(project):
    # Shard 0 holds its GPU until the other has served every other shard.
    project.write(
        "shard.sh",
        """
        mkdir "busy.$CUDA_VISIBLE_DEVICES" || exit 1
        echo "$CUDA_VISIBLE_DEVICES" >>"pin.$1"
        until [[ $1 != 0 || -e pin.6 ]]; do sleep 0.02; done
        rmdir "busy.$CUDA_VISIBLE_DEVICES"
        """,
    )
    project.write("pinned.yaml", PINNED)
    words = stage(command="[bash, shard.sh]", args="[${worker:id}]", workers=7, gpu_ids="3,5", max_parallel=2)
    project.cli("run", "pinned.yaml", *words)
    assert pins(project) == ["3", *["5"] * 6]


def test_set_up_runs_once_and_each_worker_gets_its_own_values(project):
    project.write(
        "job.yaml",
        """
        launch:
          stages:
            - name: build
              workers: 2
              config_style: file
              needs: input.${worker:id}
              env: {setup: ["echo ran >>set_up"], vars: {SHARD: "${worker:id}/${worker:count}"}}
        shard: ${worker:id}
        """,
    )
    project.write("input.1", "")
    shown = project.cli("run", "job.yaml", code=1).stderr
    assert f"missing path {project.path}/input.0" in shown
    (call,) = project.calls()
    assert (call["config"], call["env"]["SHARD"]) == ({"shard": 1}, "1/2")
    assert (project.path / "set_up").read_text() == "ran\n"


def test_a_stage_may_set_any_path(project):
    project.write("pinned.yaml", PINNED)
    words = stage(command="[/bin/touch]", args="[made]", creates="made", log_dir="logs")
    shown = project.cli("run", "pinned.yaml", *words, "env.vars.PATH=/nowhere").stderr
    assert "not found" not in shown and (project.path / "logs/worker_1.log").read_text() == ""


def test_logs_can_go_to_another_file_system(project):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == project.path.stat().st_dev:
        pytest.skip("needs a second file system")
    project.write("pinned.yaml", PINNED)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        for text in ("first", "second"):
            project.cli("run", "pinned.yaml", *stage(command="[echo]", args=f"[{text}]", log_dir=folder))
        assert project.cli("logs", "--worker", "1").stdout == Path(folder, "worker_1.log").read_text() == "second\n"
        assert Path(folder, "worker_1.log.~1~").read_text() == "first\n"


def start_waiting(project, *command):
    project.write("lingering.sh", LINGERING)
    project.write("waiting.yaml", WAITING)
    if not command:
        project.write("run.sh", project.quick("script", "waiting.yaml").stdout.encode())
    process = project.start(*command, "waiting.yaml") if command else subprocess.Popen(["bash", "run.sh"])
    until(lambda: len(list(project.path.glob("started.*"))) == 3)
    return process


def assert_all_has_ended(project):
    until(lambda: not project.processes(), 30)
    assert len(list(project.path.glob("started.*"))) == 3 and not (project.path / "merged").exists()
    assert {unit["state"] for unit in project.until_state("CANCELLED")["units"]} == {"CANCELLED"}


@pytest.mark.parametrize("command", [["run"], []], ids=["run", "script"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["INT", "TERM"])
def test_a_signal_ends_every_worker_and_all_that_it_started(project, command, number):
    # A shell cannot trap a signal that it was started with ignored, as tests in the background are.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        process = start_waiting(project, *command)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(project.processes()) >= 12
    process.send_signal(number)
    assert process.wait(60) == (1 if command else 128 + number)
    assert not [pid for pid in project.processes() if "sleep" in sh("ps", "-o", "comm=", pid, check=False).stdout]
    assert_all_has_ended(project)


@pytest.mark.parametrize("command", [["run", "--detach"], pytest.param(["submit"], marks=pytest.mark.cluster)], ids=str)
def test_cancel_ends_the_workers_and_the_stages_after_them(project, command):
    assert start_waiting(project, *command).wait(60) == 0
    assert project.status()["counts"] == {"RUNNING": 3, "PENDING": 2}
    project.cli("cancel")
    assert_all_has_ended(project)


@pytest.mark.cluster
def test_scancel_ends_every_worker_of_one_allocation(project):
    project.write("lingering.sh", LINGERING)
    project.write("waiting.yaml", WAITING)
    job = project.sbatch("waiting.yaml")
    until(lambda: len(list(project.path.glob("started.*"))) == 3)
    sh("scancel", job)
    assert_all_has_ended(project)


@pytest.mark.cluster
def test_more_shards_than_an_array_holds(project):
    """The lab's MaxArraySize is 101."""
    project.write(
        "job.yaml",
        """
        launch:
          num_gpus: 0
          stages:
            - {name: build, command: [mkdir, "shards/${worker:id}"], workers: 104, max_parallel: 16}
            - {name: count, command: [bash, -c, "ls shards >count"]}
        """,
    )
    (project.path / "shards").mkdir()
    project.cli("submit", "job.yaml")
    project.cli("wait")
    status = project.status()
    assert sorted(map(int, (project.path / "count").read_text().split())) == list(range(104))
    assert (status["counts"], len(status["job"].split(","))) == ({"COMPLETED": 105}, 3)
