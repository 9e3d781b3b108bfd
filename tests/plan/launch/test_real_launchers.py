"""Real torchrun, accelerate and deepspeed, which take seconds to start."""

import re
import shutil
from pathlib import Path

import pytest
from project import sample, sh

PROGRAMS = Path(__file__).parent / "programs"


def two_nodes(project, library, launcher, *overrides, each=1):
    """Submits by plain sbatch, and gives each rank's own log."""
    shutil.copy(PROGRAMS / f"with_{library}.py", project.path / "train.py")
    launch = f"script: train.py, launcher: {launcher}, num_nodes: 2, num_gpus: 0, procs_per_node: {each}"
    project.write("e.yaml", f"launch: {{{launch}}}\nslurm: {{time: 10}}")
    project.sbatch("e.yaml", *overrides)
    status = project.until_state("COMPLETED", "FAILED")
    assert status["state"] == "COMPLETED", project.cli("logs").stdout
    return [(project.runs()[-1] / f"ranks/{rank}.out").read_text() for rank in range(2 * each)]


def hosts(logs):
    return [re.search(rf"rank {rank} of {len(logs)} on (\w+)", log)[1] for rank, log in enumerate(logs)]


@pytest.mark.cluster
def test_accelerate_on_two_nodes(project, need):
    need("accelerate")
    logs = two_nodes(project, "accelerate", "accelerate", each=2)
    first, second, third, fourth = hosts(logs)
    assert first == second != third == fourth
    assert all("sum=10" in log for log in logs)


@pytest.mark.cluster
def test_deepspeed_on_two_nodes_in_a_container_with_its_file_of_variables(project, need, image):
    need("deepspeed")
    project.write(".deepspeed_env", "# note\n\nA=x=1 y\nB = 'a $b'\nOWN=theirs\nOMP_NUM_THREADS=2\nC=$OWN/c")
    variables = "env.vars.HOME=/dev/shm", "env.vars.OWN=mine"
    logs = two_nodes(project, "deepspeed", "deepspeed", f"env.container={image}", *variables)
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


@pytest.mark.slow
@pytest.mark.parametrize(("launcher", "ranks"), sample([("accelerate", 1), ("accelerate", 2), ("deepspeed", 2)], 2))
def test_the_printed_command_runs_a_module(project, need, launcher, ranks):
    need(launcher)
    project.write("e.yaml", f"launch: {{module: train, launcher: {launcher}, num_gpus: 0, args: [a$$b]}}\nlr: 0.5")
    words = ("e.yaml", f"launch.procs_per_node={ranks}")
    port = "export MASTER_PORT=$((10000 + $$ % 10000))"
    sh("bash", "-c", "\n".join((port, project.quick("env", *words).stdout, project.quick("command", *words).stdout)))
    assert [(call["config"], call["argv"][2:]) for call in project.calls()] == [({"lr": 0.5}, ["a$$b"])] * ranks


@pytest.mark.slow
def test_accelerate_s_config_file_gives_all_but_the_size(project, need):
    need("accelerate")
    config = "compute_environment: LOCAL_MACHINE\ndistributed_type: FSDP\nnum_processes: 64\nnum_machines: 8\n"
    project.write("fsdp.yaml", config + "mixed_precision: bf16\nfsdp_config: {fsdp_version: 2}")
    launch = "script: train.py, launcher: accelerate, num_gpus: 2, launcher_args: {config_file: fsdp.yaml}"
    project.write("e.yaml", f"launch: {{{launch}}}")
    project.cli("run", "e.yaml")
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
