"""Slurm sets no mask for a `dcu`, so a job asks which devices are its own."""

import os

import pytest
from project import sh

SHOW = "command: [bash, -c, 'echo $SLURMD_NODENAME $HIP_VISIBLE_DEVICES >>seen']"
# The lines are in the form of Slurm's `gres_ctld_job_build_details`, and of its `scontrol show config`.
PICKED = "  Nodes=n[1-2] CPU_IDs=0 Mem=1 GRES=mic:1(IDX:7),dcu:z100:4(IDX:1,4-6)\n TresPerNode=gres:dcu:4"
COUNTED = "OverSubscribe=OK\n  Nodes=n2 CPU_IDs=0 Mem=1 GRES=dcu(CNT:{0})\n TresPerNode=gres/dcu:{0}"
HIDDEN = "TaskPlugin = task/affinity,task/cgroup\nConstrainDevices        = yes"


@pytest.mark.parametrize(
    ("config", "job", "seen"),
    [
        ("", PICKED, ["1,4", "5,6"]),
        (HIDDEN, PICKED, ["0,1", "2,3"]),
        ("", COUNTED.format(8), ["0,1", "2,3"]),
        ("", COUNTED.format(4), None),
    ],
    ids=["picked", "hidden", "whole node", "part of a node"],
)
def test_packed_points_share_the_devices_of_their_job(project, fake_command, config, job, seen):
    answers = {"*config": config, "*details*": job, "*hostnames*": "n1\nn2", "'show node'*": "Gres=dcu:8"}
    cases = " ".join(f"{asked}) echo '{text}' ;;" for asked, text in answers.items())
    fake_command("scontrol", f"case $* in {cases} *) echo ' JobState=RUNNING ' ;; esac")
    fake_command("squeue", "echo 1")
    fake_command("sleep", ":")
    sweep = "sweep: {grid: {x: [1, 2]}, pack: 2}"
    project.write("x.yaml", f"launch: {{{SHOW}, device: dcu, num_gpus: 2, {sweep}}}\nx: 0")
    script = project.write("spool/slurm_script", project.quick("sbatch", "x.yaml").stdout.encode())
    ids = {"SLURM_JOB_ID": "7", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "0", "SLURMD_NODENAME": "n2"}
    done = sh("bash", script, env=os.environ | ids, check=False)
    if seen:
        assert sorted((project.path / "seen").read_text().splitlines()) == [f"n2 {mask}" for mask in seen]
    else:
        logs = [log.read_text() for log in project.runs()[0].glob("points/*/log.out")]
        assert done.returncode == 3 and ["export HIP_VISIBLE_DEVICES=" in log for log in logs] == [True, True]


@pytest.mark.cluster
def test_each_node_uses_the_devices_that_slurm_gave_it(project):
    holder = sh("sbatch", "--parsable", "--gres=dcu:1", "-w", "node1", "--wrap=sleep 200").stdout.strip()
    launch = f"{SHOW}, device: dcu, num_gpus: 1, num_nodes: 2, launcher: srun"
    project.write("x.yaml", f"launch: {{{launch}}}\nslurm: {{gres: 'dcu:1', nodelist: 'node1,node2'}}")
    try:
        project.quick("submit", "x.yaml", "--no-live", "--no-preflight", f"slurm.dependency=after:{holder}", "--wait")
        taken = sh("scontrol", "--details", "show", "job", holder).stdout
    finally:
        sh("scancel", holder)
    seen = dict(line.split() for line in (project.path / "seen").read_text().splitlines())
    assert seen.keys() == {"node1", "node2"} and "IDX:" in taken and f"IDX:{seen['node1']})" not in taken
