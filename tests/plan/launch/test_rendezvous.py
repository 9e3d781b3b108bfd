"""What each rank gets from a real launcher, and whether the launcher's success is believed."""

import json

import pytest


def write(project, launcher, variables=None, **launch):
    launch = {"script": "train.py", "launcher": launcher, "num_gpus": 0, **launch}
    project.write("e.yaml", json.dumps({"launch": launch, "env": {"vars": variables or {}}}))


@pytest.mark.slow
def test_deepspeed_s_success_is_not_believed_when_its_inner_launcher_is_killed(project, need):
    need("deepspeed")
    launcher = "int(open(f'/proc/{os.getppid()}/stat').read().rpartition(')')[2].split()[1])"
    write(project, "deepspeed", {"THEN": f"os.kill({launcher}, 9); time.sleep(600)"})
    project.cli("run", "e.yaml", code=1)
    assert project.status()["detail"] == "the launcher exited 0, but only 0 of 1 ranks succeeded"
    assert project.processes() == []


def test_workers_that_run_at_once_get_ports_of_their_own(project):
    """The prefix stands in the launcher's place, and notes the port that it would be given."""
    project.write("note", "#!/bin/bash\necho $MASTER_PORT >>ports", executable=True)
    stage = {"name": "a", "script": "train.py", "workers": 2, "launcher": "accelerate", "prefix": ["./note"]}
    project.write("e.yaml", json.dumps({"launch": {"num_gpus": 0, "stages": [stage]}}))
    project.cli("run", "e.yaml")
    assert len(set((project.path / "ports").read_text().split())) == 2
