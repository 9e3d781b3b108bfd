"""Sweeps as Slurm job arrays. The lab's MaxArraySize is 101."""

import os
import re
import shutil

import pytest
from project import sh, until

import expcompile

# Notes its value, node and GPUs. With a file `gate`, it stays until that is gone, or until its own `go-N` is there.
POINT = """
n=$2
echo "$n $SLURMD_NODENAME ${CUDA_VISIBLE_DEVICES-}${HIP_VISIBLE_DEVICES:+/$HIP_VISIBLE_DEVICES}" >>ran
until [[ ! -e gate || -e go-$n ]]; do sleep 0.1; done
cat >/dev/null
[[ ! -e break-$n ]]
"""


def write(project, sweep, launch="num_gpus: 0"):
    project.write("point.sh", POINT)
    text = f'launch: {{command: [bash, point.sh], args: {{n: "${{n}}"}}, sweep: {sweep}, {launch}}}\n'
    return project.write("s.yaml", text + "slurm: {time: 5, cpus_per_task: 32}\nn: 0\n")


def notes(project):
    path = project.path / "ran"
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def ran(project):
    return sorted(int(note[0]) for note in notes(project))


def test_sbatch_prints_one_script_where_one_will_do(project):
    write(project, "{grid: {n: 'range(10)'}, pack: 3, max_parallel: 7}", "num_gpus: 2")
    script = project.quick("sbatch", "s.yaml").stdout
    assert "#SBATCH --array=0-3%2\n" in script and "gpu:6\n" in script
    assert "`submit`, or `sbatch -o DIR`" in project.quick("sbatch", "s.yaml", "-m", "slurm.time=1,2", code=2).stderr


@pytest.mark.cluster
@pytest.mark.slow
def test_more_points_than_an_array_holds_run_once_each_and_retry_runs_the_three_that_failed(project):
    write(project, "{grid: {n: 'range(104)'}}")
    broken = [project.write(f"break-{n}", "") for n in (0, 101, 103)]
    project.cli("submit", "s.yaml", "--wait", code=1)
    status = project.status()
    assert ran(project) == list(range(104))
    assert (status["counts"], status["job"].count(",")) == ({"FAILED": 3, "COMPLETED": 101}, 1)
    assert [unit["label"] for unit in status["units"] if unit["state"] == "FAILED"] == ["n=0", "n=101", "n=103"]
    table = project.quick("status").stdout
    assert "3 failed, 101 completed" in table and table.count(" COMPLETED ") == 101

    for path in broken:
        path.unlink()
    project.cli("retry", "--wait")
    assert ran(project) == sorted([*range(104), 0, 101, 103])
    project.cli("submit", "s.yaml", "--resume", "--wait", "-m", "n=range(106)")
    assert ran(project) == sorted([*range(106), 0, 101, 103])
    assert project.status()["counts"] == {"COMPLETED": 106}


@pytest.mark.cluster
@pytest.mark.each_slurm
def test_packed_points_never_share_a_gpu(project):
    gate = project.write("gate", "")
    project.write("break-2", "")
    write(project, "{zip: {n: [1, 2, 3, 4, 5], launch.num_gpus: [1, 1, 1, 2, 2]}, pack: 2}", "device: cuda")
    project.cli("submit", "s.yaml")
    until(lambda: len(notes(project)) == 5)  # all are running at once
    taken = [(node, gpu) for _, node, gpus in notes(project) for gpu in gpus.split(",")]
    assert len(taken) == len(set(taken)) == 7
    gate.unlink()
    status = project.until_state("FAILED")
    assert [unit["label"][:3] for unit in status["units"] if unit["state"] != "COMPLETED"] == ["n=2"]
    assert len({unit["job"] for unit in status["units"]}) == 3


@pytest.mark.cluster
def test_a_packed_point_without_a_gpu_of_its_own_fails_and_says_so(project):
    write(project, "{grid: {n: [1, 2]}, pack: 2}", "num_gpus: 1")
    project.cli("submit", "s.yaml", "slurm.gres=gpu:1", "--wait", code=1)
    assert ran(project) == [1]
    assert "there is no GPU 1" in project.status()["units"][1]["detail"]


@pytest.mark.cluster
@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.each_slurm
def test_max_parallel_holds_across_parts(project, by_hand):
    write(project, "{zip: {n: [1, 2, 3, 4], slurm.time: [4, 4, 4, 5]}, max_parallel: 2}")
    gate = project.write("gate", "")
    if by_hand:
        project.quick("sbatch", "s.yaml", "-o", "out")
    said = (sh("out/submit_all.sh") if by_hand else project.cli("submit", "s.yaml")).stdout
    jobs = ",".join(word.strip(",") for word in said.split() if word.strip(",").isdigit())

    def reasons():
        return sorted(sh("squeue", "-hrj", jobs, "-t", "PENDING", "-o", "%r").stdout.split())

    until(lambda: ran(project) == [1, 2] and reasons() == ["Dependency", "JobArrayTaskLimit"])
    project.write("go-1", "")
    until(lambda: ran(project) == [1, 2, 3])
    assert reasons() == ["Dependency"]
    gate.unlink()
    until(lambda: ran(project) == [1, 2, 3, 4])


@pytest.mark.cluster
@pytest.mark.parametrize("pack", [1, 2])
@pytest.mark.each_slurm
def test_an_array_script_submitted_by_hand_makes_one_run_that_retry_understands(project, pack):
    write(project, f"{{grid: {{n: 'range(5)'}}, pack: {pack}}}")
    broken = project.write("break-3", "")
    project.sbatch("s.yaml")
    assert project.until_state("FAILED")["counts"] == {"COMPLETED": 4, "FAILED": 1}
    broken.unlink()
    project.cli("retry", "--wait")
    assert (ran(project), len(project.runs())) == ([0, 1, 2, 3, 3, 4], 1)


@pytest.mark.cluster
@pytest.mark.each_slurm
def test_when_slurm_refuses_a_later_part_retry_queues_the_rest(project, monkeypatch):
    write(project, "{zip: {n: [1, 2, 3], slurm.time: [3, 4, 5]}}")
    refusal = "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy"
    full = f'#!/bin/bash\n[[ $* != *submit_2.sh* ]] || {{ echo "{refusal}" >&2; exit 1; }}\n'
    project.write("bin/sbatch", full + f'exec {shutil.which("sbatch")} "$@"\n', executable=True)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{project.path}/bin{os.pathsep}{os.environ['PATH']}")
        gate = project.write("gate", "")
        said = project.cli("submit", "s.yaml", code=4).stderr
    first, *others = project.status()["units"]
    assert f"Already queued: {first['job'].partition('_')[0]}." in said
    assert all(unit["detail"].startswith("not started") for unit in others)
    project.cli("retry")
    gate.unlink()
    project.until_state("COMPLETED")
    assert ran(project) == [1, 2, 3]


@pytest.mark.cluster
def test_submit_sweep_gives_a_job_for_each_point(project):
    import submitit

    project.write("gate", "")
    jobs = expcompile.load(write(project, "{grid: {n: [1, 2]}}")).submit_sweep()
    assert all(isinstance(job, submitit.SlurmJob) for job in jobs)
    assert [job.job_id.partition("_")[2] for job in jobs] == ["0", "1"]
    jobs[1].cancel()
    project.write("go-1", "")
    assert jobs[0].result() == 0
    assert jobs[1].exception() and jobs[1].state == "CANCELLED"


@pytest.mark.cluster
def test_a_point_on_two_nodes_has_its_values_in_every_task(project):
    write(project, "{grid: {n: [7, 8]}}", "num_gpus: 0, num_nodes: 2, launcher: srun")
    project.cli("submit", "s.yaml", "--wait")
    assert ran(project) == [7, 7, 8, 8]


@pytest.mark.parametrize(
    ("settings", "ranges"),
    [
        ("MaxArraySize=4 # not 2", ["0-3", "0-0"]),
        ("#MaxArraySize=2\nmaxarraysize = 5", ["0-4"]),
        ("MaxArraySize=4\nSchedulerParameters=bf_continue,max_array_tasks=3", ["0-2", "0-1"]),
        ("SchedulerParameters=max_array_tasks=3", ["0-2", "0-1"]),
        ("# SchedulerParameters=max_array_tasks=3", ["0-4"]),
    ],
)
def test_printed_arrays_fit_what_slurm_conf_allows(project, monkeypatch, settings, ranges):
    monkeypatch.setenv("SLURM_CONF", str(project.write("slurm.conf", settings)))
    scripts = expcompile.load({"launch": {"sweep": {"grid": {"n": "range(5)"}}}, "n": 0}).sbatch_files()
    assert re.findall(r"#SBATCH --array=(.*)", "".join(scripts.values())) == ranges
