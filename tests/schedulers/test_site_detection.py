"""`site detect` on the lab, and on the answers of clusters whose hardware the lab lacks."""

import json
import os

import pytest
from project import sh

import expcompile
from expcompile.plan.request import Resource, resources


@pytest.mark.cluster
def test_the_demos_run_under_the_detected_profile(project, need):
    need("torch")
    demos = project.copy_demos()
    path = project.quick("site", "detect", "--save").stdout.strip()
    assert "* lab " in project.quick("site", "list").stdout
    assert "--force" in project.quick("site", "detect", "-o", path, code=2).stderr

    for name in ("torchrun", "two_nodes", "requeue"):  # which start PyTorch, and run on the lab in other tests
        assert project.quick("check", "--live", "--strict", demos / f"{name}.yaml").stderr.count("expected start") == 1

    names = ("single", "sweep", "pipeline", "finetune_dcu")
    on_a_gpu = {"finetune_dcu": ["launch.site=lab"]}
    runs = [expcompile.load(demos / f"{name}.yaml", on_a_gpu.get(name)).start("slurm") for name in names]
    for run in runs:
        project.cli("wait", run.folder)
        assert run._run.record.site == "lab"
    request = runs[-1]._run.record.scripts[0].options
    assert (request["partition"], request["gres"]) == ("gpu", "gpu:1")


@pytest.mark.each_slurm
@pytest.mark.cluster
def test_the_detected_limits_are_the_labs(project):
    project.write("here.yaml", project.quick("site", "detect").stdout.encode())
    project.write("x.yaml", "launch: {script: train.py, num_gpus: 4}")
    for partition in ("gpu", "k100ai", "debug"):
        script = project.quick("sbatch", "x.yaml", f"slurm.partition={partition}", "--site", "here.yaml").stdout
        assert "--cpus-per-task=128" in script
        sh("sbatch", "--test-only", input=script)
    refused = project.quick("sbatch", "x.yaml", "slurm.time=3d", "--site", "here.yaml", code=2)
    assert "It would fit in k100ai, scavenge." in refused.stderr


def test_a_cluster_with_amd_gpus_apart_from_its_default_partition(project, monkeypatch):
    partitions = "PartitionName=cpu Default=YES MaxTime=UNLIMITED\\nPartitionName=acc MaxTime=06:00:00 MaxNodes=8"
    nodes = "cpu|90|256|500000|(null)|(null)|idle\\nacc|20|56|480000|gpu:mi250:8(S:0-1),nvme:no_consume:2T|x|mixed"
    commands = {
        "scontrol": f"[[ $* == *config ]] && echo 'ClusterName = far' || printf '{partitions}\\n'",
        "sinfo": f"printf '{nodes}\\n'",
        "sbatch": "[[ $* == *--gpus-per-node=1* ]] || ! echo 'sbatch: error: Invalid generic resource' >&2",
    }
    for name, code in commands.items():
        project.write(f"bin/{name}", f"#!/bin/bash\n{code}\n", executable=True)
    monkeypatch.setenv("PATH", f"{project.path}/bin:{os.environ['PATH']}")
    project.quick("site", "detect", "-o", "far.yaml")
    project.write("x.yaml", "launch: {script: train.py, num_gpus: 2, site: far.yaml}")

    experiment = expcompile.load("x.yaml")
    for option in ("partition=acc", "gpus-per-node=2", "cpus-per-task=14", "time=06:00:00"):
        assert f"#SBATCH --{option}\n" in experiment.sbatch()
    assert "HIP_VISIBLE_DEVICES" in experiment.env()
    assert json.loads(project.quick("slurm", "x.yaml", "launch.num_gpus=0", "--json").stdout)["PARTITION"] == "cpu"


def test_without_slurm_detect_says_so(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project.path))
    assert "`scontrol` is not on the PATH" in project.quick("site", "detect", code=4).stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(null)", []),
        ("gpu", [("gpu", "", 1)]),
        ("gpu:a100", [("gpu", "a100", 1)]),
        ("gres/gpu:2,dcu:4", [("gpu", "", 2), ("dcu", "", 4)]),
        ("gpu:1g.10gb:7(S:0,2-3),gpu:2080ti:2(S:1)", [("gpu", "1g.10gb", 7), ("gpu", "2080ti", 2)]),
        ("nvme:no_consume:2K", [("nvme", "", 2048)]),
    ],
)
def test_generic_resources(text, expected):
    assert list(resources(text)) == [Resource(*row) for row in expected]
