"""A variable that `env.setup` assigns without exporting it."""

import json

import pytest


@pytest.mark.cluster
@pytest.mark.parametrize("setup", ["ROOT=/data", "source paths.sh"])
def test_env_vars_can_read_it_on_several_nodes(project, setup):
    project.write("paths.sh", "ROOT=/data")
    launch = {"script": "train.py", "launcher": "srun", "num_nodes": 2, "num_gpus": 0}
    project.write("e.yaml", json.dumps({"launch": launch, "env": {"setup": [setup], "vars": {"SET": "${ROOT}/set"}}}))
    project.cli("submit", "e.yaml", "--wait")
    assert [call["env"]["SET"] for call in project.calls()] == ["/data/set"] * 2


@pytest.mark.cluster
def test_one_that_it_leaves_unset_still_fails_preflight(project):
    project.write("paths.sh", "OTHER=/data")
    launch = {"script": "train.py", "launcher": "srun", "num_nodes": 2, "num_gpus": 0}
    env = {"setup": ["source paths.sh"], "vars": {"SET": "${ROOT}/set"}}
    project.write("e.yaml", json.dumps({"launch": launch, "env": env}))
    project.cli("submit", "e.yaml", "--wait", code=None)
    assert (project.status()["state"], project.calls()) == ("FAILED", [])
    assert "the variable ROOT is not set" in project.cli("logs").stdout
