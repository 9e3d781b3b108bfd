"""`usage` and `check`, after real runs here and on Slurm."""

import json
import re
import shutil

import pytest
from project import sh, until

import expcompile
from expcompile.advice.check import check

# It holds 150 MB until each GPU of its task has been sampled SAMPLES times on each of NODES nodes.
PROGRAM = """
    import glob, os, re, sys, time
    samples, nodes, status = map(int, sys.argv[1:4])
    held = bytearray(b"x") * (150 << 20)
    while time.process_time() < 0.2: pass
    run = os.environ.get("EXPCOMPILE_SWEEP_DIR", os.environ["EXPCOMPILE_RUN_DIR"])
    mine = f"task={os.environ['EXPCOMPILE_UNIT_DIR'].removeprefix(run)}\\n"
    def is_enough(text):
        pages = int(re.search(r"sums=\\d+,(\\d+)", text)[1])
        return mine in text and pages > 30000 and int(re.search(r"gpu=\\d+,(\\d+)", text)[1]) >= samples
    while samples and sum(is_enough(open(path).read()) for path in glob.glob(f"{run}/.usage/*[0-9]")) < nodes:
        time.sleep(0.2)
    sys.exit(status)
"""


@pytest.fixture
def held(project, gpus):
    project.write("hold.py", PROGRAM)
    gpus("50000 81920 80", "81900 81920 0", "50000 81920 80", "81900 81920 0")
    return project


def usage(project, *words):
    return json.loads(project.quick("usage", "--json", *words).stdout)


def test_a_gpu_that_is_never_used_here_is_said_aloud_and_check_remembers(held):
    held.write("x.yaml", "launch:\n  command: [python, hold.py, 2, 1, 0]\n  num_gpus: 2\n")
    held.cli("run", "x.yaml")
    text = held.quick("usage").stdout
    assert re.search(r"GPUs +2 +1\nGPU busy +40%\nGPU memory +31.2G of 80G\n", text)
    assert re.search(r"Note: GPU 1 on \S+ was asked for and never used", text)
    assert text.endswith("set in x.yaml:\n  launch:\n    num_gpus: 1  # it never used 1 of its 2 GPUs\n")
    (part,) = expcompile.find_run().usage().parts
    assert (150 < part.memory_used < 200, part.memory_asked, part.time_asked) == (True, None, None)
    (problem,) = check("x.yaml")
    assert (problem.code, problem.at.line, problem.fix) == ("unused-gpu", 3, "Set `launch.num_gpus: 1`.")
    assert check("x.yaml", ["launch.num_gpus=1"]) == []
    assert held.processes() == []


def test_a_local_sweep_counts_every_attempt_and_failures_apart(held):
    launch = "{command: [python, hold.py, 1, 1, '${status}'], sweep: {grid: {status: [0, 3]}}"
    held.write("x.yaml", f"launch: {launch}, local: {{max_cpu: 100, max_ram: 100, min_free_mb: 0}}}}\nstatus: 0")
    held.cli("run", "x.yaml", code=1)
    held.cli("retry", "--wait", code=1)
    (found,) = usage(held)
    jobs = sorted((job["attempt"], job["state"], job["is_latest"], job["gpus"]) for job in found["jobs"])
    assert jobs == [(1, "COMPLETED", True, 1), (1, "FAILED", False, 1), (2, "FAILED", True, 1)]
    lost = sum(job["seconds"] for job in found["jobs"] if job["state"] == "FAILED") / 3600
    assert 0 < found["gpu_hours"]["lost"] == pytest.approx(lost)
    assert found["gpu_hours"]["total"] > lost


def test_what_was_not_measured_is_unknown_and_since_chooses_by_time(project):
    project.write("x.yaml", "launch: {command: ['true'], sample_usage: false}")
    project.cli("run", "x.yaml")
    (found,) = usage(project, "--since", "1h")
    assert [found["parts"][0][key] for key in ("gpus_used", "gpu_busy", "gpu_memory_used")] == [None] * 3
    assert "GPU-hours: unknown\nNote: GPU use is unknown" in project.quick("usage").stdout
    run = project.runs()[0]
    (run / "status.txt").write_text(re.sub(r"(?m)^(start|end)=.*", r"\1=1000", (run / "status.txt").read_text()))
    assert usage(project, "--since", "2020-01-01") == []
    assert "`30` is no age" in project.cli("usage", "--since", "30", code=2).stderr


@pytest.mark.parametrize(
    ("launch", "printed", "saved"),
    [("num_gpus: 0", False, False), ("num_gpus: 1", False, True), ("sample_usage: true", True, True)],
)
def test_only_a_job_with_gpus_gets_the_sampler(project, launch, printed, saved):
    project.write("x.yaml", f"launch: {{command: ['true'], {launch}}}")
    assert ("sample_usage() {" in project.quick("sbatch", "x.yaml").stdout) == printed
    project.cli("run", "x.yaml")
    assert (
        any("usage" in path.read_text().replace(str(project.path), "") for path in project.runs()[0].glob("*.sh"))
        == saved
    )


def sacct(job, fields):
    lines = sh("sacct", "-nP", "--units=K", "-j", job, "-o", ",".join(["JobID", "State", *fields])).stdout.splitlines()
    return [dict(zip(["JobID", "State", *fields], line.split("|"), strict=True)) for line in lines]


def settled(project):
    """Slurm's database lags behind its jobs."""
    run = expcompile.find_run()

    def is_kept():
        found, kept = usage(project, run.folder), run.path / ".usage/sacct.json"
        return kept.exists() and set(json.loads(kept.read_text())) >= set(run.job_ids) and found[0]

    return until(is_kept)


def clock(text):
    return sum(float(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))


@pytest.mark.cluster
@pytest.mark.each_slurm
def test_two_nodes_are_sampled_and_usage_agrees_with_sacct(held, fake_command):
    slurm = "slurm: {time: 1h, mem: 8G, cpus_per_task: 8, acctg_freq: task=1}"
    command = "[python, hold.py, 2, 2, 0, '${steps}', '${lr}']"
    launch = f"launch: {{command: {command}, launcher: srun, num_nodes: 2, procs_per_node: 1}}"
    held.write("x.yaml", f"{launch}\n{slurm}\nsteps: 1000\nlr: 0.1")
    held.cli("submit", "x.yaml", "--wait")
    found = settled(held)
    (part,), (job,) = found["parts"], found["jobs"]
    whole, *steps = sacct(job["job"], ["Elapsed", "Timelimit", "TotalCPU", "AllocCPUS", "MaxRSS", "Eligible", "Start"])
    assert (part["time_used"], part["time_asked"]) == (clock(whole["Elapsed"]), clock(whole["Timelimit"]))
    assert (part["cpus_asked"] * 2, part["memory_asked"]) == (int(whole["AllocCPUS"]), 8192)
    assert part["cpus_used"] * 2 * part["time_used"] == pytest.approx(clock(whole["TotalCPU"]))
    most = max(float(step["MaxRSS"].rstrip("K") or 0) for step in steps) / 1024
    assert 150 < part["memory_used"] == pytest.approx(most, rel=0.01)
    assert part["queue_wait"] == (clock(whole["Start"][11:]) - clock(whole["Eligible"][11:])) % 86400
    assert found["gpu_hours"]["total"] == pytest.approx(2 * clock(whole["Elapsed"]) / 3600)
    assert len({gpu["node"] for gpu in job["devices"]}) == 2

    def warned(*overrides):
        return [(p.at.line, p.fix) for p in check("x.yaml", overrides) if p.code == "oversized-request"]

    fake_command("sacct", "touch asked; exit 1")  # what has ended is kept
    expected = [(2, f"Set `slurm.{line}`.") for line in ("time: 10m", "mem: 1G", "cpus_per_task: 2")]
    assert warned() == warned("lr=0.5") == expected
    assert warned("steps=5000") == warned("slurm.time=10m", "slurm.mem=1G", "slurm.cpus_per_task=2") == []
    assert ("limit-exceeded", "Set `slurm.mem: 1G`.") in [(p.code, p.fix) for p in check("x.yaml", ["slurm.mem=100M"])]
    assert not (held.path / "asked").exists()

    shutil.move(held.runs()[0] / ".usage/sacct.json", "sacct.json")  # as on a site without accounting
    (own,) = usage(held)[0]["parts"]
    assert (own["time_asked"], own["memory_asked"], own["gpus_asked"], 150 < own["memory_used"] < 200) == (
        3600,
        8192,
        2,
        True,
    )
    assert 0 < own["time_used"] <= part["time_used"] + 1


@pytest.mark.cluster
def test_a_pipeline_has_a_part_for_each_stage_and_packed_points_fail_one_by_one(held):
    stages = "[{name: a, num_gpus: 0, command: ['true']}, {name: b, workers: 2, command: [python, hold.py, 1, 1, 0]}]"
    held.write("p.yaml", f"launch: {{stages: {stages}}}\nslurm: {{time: 1h}}")
    held.cli("submit", "p.yaml", "--wait")
    found = settled(held)
    parts = [(part["name"], part["jobs"], part["gpus_asked"], part["gpu_memory_total"]) for part in found["parts"]]
    assert parts == [("a", 1, 0, None), ("b", 2, 1, 81920)]
    assert "set in stage b of p.yaml:\n  slurm:\n    time: 10m" in held.quick("usage").stdout
    assert "Set `slurm.time: 10m` in stage `a`." in [problem.fix for problem in check("p.yaml")]

    sweep = "sweep: {grid: {status: [0, 3]}, pack: 2}"
    held.write("s.yaml", f"launch: {{command: [python, hold.py, 1, 1, '${{status}}'], {sweep}}}\nstatus: 0")
    held.cli("submit", "s.yaml", "--wait", code=1)
    found = settled(held)
    (job,) = found["jobs"]
    assert (job["gpus"], len(job["devices"]), found["changes"]) == (2, 2, [])
    assert 0 < found["gpu_hours"]["lost"] < found["gpu_hours"]["total"]
    assert re.search(r"(?m)^  b .*\n^s_\S+ +FAILED ", held.quick("usage").stdout)


@pytest.mark.cluster
def test_sacct_s_rows_for_a_requeue_a_time_limit_and_a_job_id_that_came_round(project, fake_command):
    """Slurm takes over a minute to stop a job at its limit, so sacct's answer is injected."""
    project.write("x.yaml", "launch: {command: ['false']}\nslurm: {time: 1h}")
    project.cli("submit", "x.yaml", "--wait", code=1)
    run = expcompile.find_run()
    (id,), now, uid = run.job_ids, int(run.started), run.path.stat().st_uid

    def rows(state, start, seconds):
        times = f"{start - 60}|{start - 60}|{start}|{start + seconds}|{seconds}"
        given = "cpu=4,gres/gpu=1,mem=4000M,node=1"
        return f"{id}|{uid}|{state}|{times}|60|{given}|1-00:00:00||\n{id}.batch||CANCELLED|{times}||{given}|0|2G|\n"

    answer = rows("FAILED", 1000, 9000) + rows("REQUEUED", now, 1800) + rows("TIMEOUT", now + 2000, 3600)
    project.write("answer", answer + rows("COMPLETED", now + 10**7, 7))
    fake_command("sacct", f"cat {project.path}/answer")
    assert check("x.yaml", text=(project.path / "x.yaml").read_text()) == []  # an editor's check asks nobody
    assert [(p.code, p.fix) for p in check("x.yaml")] == [("limit-exceeded", "Set `slurm.time: 2h`.")]
    assert check("x.yaml", ["slurm.time=2h"]) == []
    (found,) = usage(project)
    assert found["gpu_hours"] == {"total": 1.5, "lost": 1, "cancelled": 0, "unmeasured": 0}
    assert [found["parts"][0][key] for key in ("queue_wait", "memory_used", "jobs")] == [60, 2048, 1]


def test_each_pass_of_a_shell_file_is_sampled_whatever_options_it_sets(held):
    blocks = ["setup\nset -euo pipefail", "loop\nfor x in 1 2; do", "main\npython hold.py 1 1 0"]
    held.write("loop.sh", "".join(f"##### {block}\n#####\n" for block in blocks) + "#####\ndone\n#####\n")
    held.cli("run", "loop.sh", *(f"launch.local.{limit}" for limit in ("max_cpu=100", "max_ram=100")))
    (found,) = usage(held)
    assert [(job["gpus"], len(job["devices"]), job["memory_used"] > 100) for job in found["jobs"]] == [(1, 1, True)] * 2
