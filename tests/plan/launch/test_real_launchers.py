"""Real torchrun, accelerate and deepspeed, which take seconds to start."""

import json
import re
from pathlib import Path

import pytest
from project import sh, until

PROGRAMS = Path(__file__).parent / "programs"
SAVES_WHEN_WARNED = """
import os, signal, time
from pathlib import Path

rank, warned = os.environ.get("RANK", "0"), []
signal.signal(signal.SIGUSR1, lambda *_: warned.append(True))
Path(f"ready.{rank}").touch()
while not warned:
    time.sleep(0.1)
time.sleep(1)  # a launcher that the signal had killed would take this rank with it
Path(f"checkpoint.{rank}").write_text(Path("/opt/only-in-image").read_text())
"""


@pytest.fixture
def sif(project, image):
    """A container as most users have it: a file that a FUSE process serves."""
    sh("apptainer", "build", "image.sif", image)
    return {"image": "image.sif", "args": ["--userns"]}


def until_requeued(project, launcher, env, program="", nodes=2, each=1):
    """Submits by plain sbatch, and warns of the time limit once the program has run. Gives each rank's own log."""
    project.write("train.py", (program and (PROGRAMS / program).read_text()) + SAVES_WHEN_WARNED)
    launch = {"script": "train.py", "launcher": launcher, "num_nodes": nodes, "num_gpus": 0, "procs_per_node": each}
    env = {**env, "setup": ['[ -z "$SLURM_RESTART_COUNT" ] || sleep 600']}  # test_contract.py has the second start
    project.write("e.yaml", json.dumps({"launch": {**launch, "requeue": True}, "env": env}))
    job = project.sbatch("e.yaml")

    def shown():
        return sh("scontrol", "show", "job", job).stdout

    until(lambda: len(list(project.path.glob("ready.*"))) == nodes * each or "JobState=FAILED" in shown(), 400)
    sh("scancel", "--batch", "--signal=USR1", job, check=False)
    until(lambda: "Restarts=0" not in (said := shown()) or "=RUNNING" not in said)
    assert "Restarts=1" in shown(), project.cli("logs").stdout
    ranks = project.runs()[-1] / "ranks"
    assert [path.read_text() for path in ranks.glob("*.exit")] == ["0\n"] * nodes * each
    assert [path.read_text() for path in project.path.glob("checkpoint.*")] == ["from the image\n"] * nodes * each
    return [path.read_text() for path in sorted(ranks.glob("*.out"))]


def hosts(logs):
    return [re.search(rf"rank {rank} of {len(logs)} on (\w+)", log)[1] for rank, log in enumerate(logs)]


@pytest.mark.cluster
@pytest.mark.slow
@pytest.mark.parametrize(("launcher", "nodes"), [("python", 1), ("srun", 2), ("torchrun", 2)])
def test_ranks_in_a_container_save_when_warned_and_the_job_is_requeued(project, need, sif, launcher, nodes):
    need("torch" if launcher == "torchrun" else None)
    until_requeued(project, launcher, {"container": sif}, nodes=nodes)


@pytest.mark.cluster
@pytest.mark.slow
def test_accelerate_on_two_nodes_adds_up_saves_and_is_requeued(project, need, sif):
    need("accelerate")
    logs = until_requeued(project, "accelerate", {"container": sif}, "with_accelerate.py", each=2)
    first, second, third, fourth = hosts(logs)
    assert first == second != third == fourth
    assert all("sum=10" in log for log in logs)


@pytest.mark.cluster
@pytest.mark.slow
def test_deepspeed_on_two_nodes_reads_its_file_of_variables_trains_saves_and_is_requeued(project, need, image):
    need("deepspeed")
    project.write(".deepspeed_env", "# note\n\nA=x=1 y\nB = 'a $b'\nOWN=theirs\nOMP_NUM_THREADS=2\nC=$OWN/c")
    env = {"container": str(image), "vars": {"HOME": "/dev/shm", "OWN": "mine"}}
    logs = until_requeued(project, "deepspeed", env, "with_deepspeed.py")
    assert len(set(hosts(logs))) == 2
    assert all("weight=-1.5" in log for log in logs)
    assert all("['x=1 y', 'a $b', 'mine/c', 'mine', '2']" in log for log in logs), logs


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["torchrun", "accelerate", "deepspeed"])
def test_each_rank_gets_its_own_values_and_a_crash_names_the_rank(project, need, monkeypatch, launcher):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    need("torch" if launcher == "torchrun" else launcher)
    project.write("wrap", '#!/bin/bash\nWRAPPED=$1 exec "${@:2}"', executable=True)
    project.write(
        "e.yaml",
        r"""
        launch:
          script: train.py
          num_gpus: 2
          wrapper: [./wrap, "profile ${RANK}/${WORLD_SIZE}"]
          args: [--n, 3, --ma, a$$b, $local_rank, "it's", "--local=${LOCAL_RANK}", "${CACHE}/x"]
        env:
          vars:
            CACHE: /cache/${RANK}
            MASTER_ADDR: 127.0.0.2
            CHOSEN: ${MASTER_PORT}
            THEN: |
              while len(os.listdir('calls')) < 2: time.sleep(0.1)
              time.sleep(600) if os.environ['RANK'] == '0' else 1 / 0
        """,
    )
    project.cli("run", "e.yaml", f"launch.launcher={launcher}", code=1)
    calls = sorted(project.calls(), key=lambda call: call["env"]["RANK"])
    assert len(calls) == 2
    for rank, call in enumerate(calls):
        expected = ["--n", "3", "--ma", "a$$b", "$local_rank", "it's", f"--local={rank}", f"/cache/{rank}/x"]
        assert call["argv"] == expected
        assert call["env"]["WRAPPED"] == f"profile {rank}/2"
        assert call["env"]["CACHE"] == f"/cache/{rank}"
        assert call["env"]["CUDA_VISIBLE_DEVICES"] == "5,7"
        assert (call["env"]["MASTER_ADDR"], call["env"]["MASTER_PORT"]) == ("127.0.0.2", call["env"]["CHOSEN"])
        assert 10000 <= int(call["env"]["CHOSEN"]) < 20000
    assert re.match(r"rank 1 on \S+: ZeroDivisionError", project.status()["detail"])
    assert project.processes() == []


def run_the_printed_command_of_a_module(project, launch):
    project.write("e.yaml", f"launch: {{module: train, args: [a$$b], {launch}}}\nlr: 0.5")
    port = "export MASTER_PORT=$((10000 + $$ % 10000))"
    sh(
        "bash",
        "-c",
        "\n".join((port, project.quick("env", "e.yaml").stdout, project.quick("command", "e.yaml").stdout)),
    )
    return [(call["config"], call["argv"][2:]) for call in project.calls()]


@pytest.mark.slow
@pytest.mark.parametrize(("launcher", "ranks"), [("accelerate", 1), ("deepspeed", 2)])
def test_the_printed_command_runs_a_module(project, need, launcher, ranks):
    need(launcher)
    given = run_the_printed_command_of_a_module(project, f"launcher: {launcher}, num_gpus: 0, procs_per_node: {ranks}")
    assert given == [({"lr": 0.5}, ["a$$b"])] * ranks


@pytest.mark.slow
def test_accelerate_s_config_file_gives_all_but_the_size(project, need):
    need("accelerate")
    config = "compute_environment: LOCAL_MACHINE\ndistributed_type: FSDP\nnum_processes: 64\nnum_machines: 8\n"
    project.write("fsdp.yaml", config + "mixed_precision: bf16\nfsdp_config: {fsdp_version: 2}")
    launch = "launcher: accelerate, num_gpus: 2, launcher_args: {config_file: fsdp.yaml}"
    assert run_the_printed_command_of_a_module(project, launch) == [({"lr": 0.5}, ["a$$b"])] * 2
    names = ("WORLD_SIZE", "ACCELERATE_USE_FSDP", "ACCELERATE_MIXED_PRECISION")
    assert [[call["env"][name] for name in names] for call in project.calls()] == [["2", "true", "bf16"]] * 2


@pytest.mark.cluster
def test_a_smaller_srun_stage_sees_its_own_size_as_lightning_requires(project):
    project.write(
        "e.yaml",
        """
        launch:
          num_gpus: 0
          launcher: srun
          stages:
            - {name: wide, script: train.py, num_nodes: 2, procs_per_node: 3, args: [wide]}
            - {name: narrow, script: train.py, procs_per_node: 2, args: [narrow]}
        """,
    )
    project.sbatch("e.yaml")
    assert project.until_state("COMPLETED", "FAILED")["state"] == "COMPLETED"
    names = ("SLURM_NNODES", "SLURM_NTASKS_PER_NODE", "SLURM_NTASKS")
    seen = {(call["argv"][0], *(call["env"][name] for name in names)) for call in project.calls()}
    assert seen == {("wide", "2", "3", "6"), ("narrow", "1", "2", "2")}
