"""A run folder of format 1 must open in every later release, so this one is written out and never regenerated."""

import pytest

import expcompile
from expcompile.runs.format_1 import stored_fingerprints

RECORD = """
{"format": 1, "name": "old", "kind": "sweep", "source": "/project/old.yaml", "overrides": [], "site": "generic",
 "workdir": "/project", "code": "/project", "snapshot": null, "max_array_size": 1001, "env_read": {},
 "parts": [{"script": "submit.sh", "steps": ["point_1"], "mode": "whole", "pack": 1, "max_parallel": null,
            "fingerprint": "", "srun": false, "options": {}}],
 "git": null, "created": 1700000000.5,
 "attempts": [{"where": "local", "started": 1700000000.5, "host": "elsewhere", "starting": false, "jobs": [],
               "pid": 4242}]}
"""
UNITS = "points/aaa\tpoint_1\tf00\t0\tlr=1\t1\npoints/bbb\tpoint_1\tf00\t0\tlr=2\t2\n"
STATUS = "state={}\nexit={}\nfingerprint=f00\nstart=1700000001\nend=1700000061\njob=\npid=4242\nnodes=elsewhere\n"


def test_format_1(project):
    project.write("outputs/old_1/record.json", RECORD)
    project.write("outputs/old_1/units.tsv", UNITS.encode())
    for folder, state, status in ((".", "FAILED", 1), ("points/aaa", "COMPLETED", 0), ("points/bbb", "FAILED", 7)):
        project.write(f"outputs/old_1/{folder}/status.txt", STATUS.format(state, status) + "restarts=0\ncause=\n")
    project.write("outputs/old_1/points/bbb/log.out", "diverged\n")

    found = project.status("old")
    assert (found["state"], found["elapsed"], found["detail"]) == ("FAILED", 60, "lr=2: exit status 7: diverged")
    assert [(unit["label"], unit["exit_status"]) for unit in found["units"]] == [("lr=1", 0), ("lr=2", 7)]
    assert project.cli("logs", "old", "--point", "lr=2").stdout == "diverged\n"


LAUNCH = {"script": "/project/train.py", "workdir": "/project", "site": "generic"}
SINGLE = {
    "launch": {**LAUNCH, "config_style": "file", "num_gpus": 2, "args": {"data": "${DATA}/x", "amp": True}},
    "env": {"vars": {"A": "${oc.env:B,1}"}, "container": "/images/a.sif"},
    "lr": 1e-3,
}
SWEEP = {
    "launch": {**LAUNCH, "config_style": "file", "sweep": {"grid": {"lr": [0.1, -1], "tag": ["a b"]}}},
    "lr": 1,
    "tag": "x",
}
PIPELINE = {"launch": {**LAUNCH, "stages": [{"name": "a"}, {"name": "b", "workers": 2, "args": ["${worker:id}"]}]}}


@pytest.mark.parametrize(
    ("file", "fingerprints", "folders"),
    [
        (SINGLE, ["d38254f58387"], []),
        ({"launch": {**LAUNCH, "config_style": "hydra"}, "lr": 1}, ["ef27d247355e"], []),
        (SWEEP, ["a0bf92e8b7a7", "c92088fc5d57"], ["points/84cef04380a9", "points/6e9d6cbd83ed"]),
        (PIPELINE, ["438ad3e6ad9c", "79c75afb1a2c"], ["stages/a", "stages/b/worker_0", "stages/b/worker_1"]),
    ],
    ids=["single", "hydra", "sweep", "pipeline"],
)
def test_resuming_a_stored_run_knows_what_it_finished(project, file, fingerprints, folders):
    plan = expcompile.load(file).plan
    stored = stored_fingerprints(plan.launch_plans, {"workdir": "/project"}, plan.config.program.workdir)
    assert stored == {old: step.fingerprint for old, step in zip(fingerprints, plan.launch_plans, strict=True)}
    assert [unit.folder for unit in plan.table_rows] == folders


def test_a_stored_run_of_a_program_that_reads_plain_yaml_keeps_its_work(project):
    def stored(source):
        project.write("plain.py", source)
        plan = expcompile.load({"launch": {"script": "plain.py"}, "lr": 1, "out": "runs/${lr}"}).plan
        return set(stored_fingerprints(plan.launch_plans, {"workdir": str(project.path)}, plan.config.program.workdir))

    assert stored("import yaml\nyaml.safe_load('')") == stored("import omegaconf")  # format 1 filled in for neither
