"""`launch.retry` on the lab. A fault is injected by printing what PyTorch or Slurm would print."""

import re
import time

import pytest
from project import sh, until

import expcompile
from expcompile.healing import faulty_nodes
from expcompile.healing.own_job import OwnJob
from expcompile.healing.policy import Healer, Policy
from expcompile.healing.starts import Start, starts_of

pytestmark = pytest.mark.cluster

PROGRAM = """
    import os, signal, sys, time
    def ecc(): raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
    def hang(): open("ready", "w"), time.sleep(600)
    def mistake(): raise ValueError("bad shape")
    def oom():
        print("slurmstepd: error: Detected 1 oom-kill event(s) in StepId=1.batch.", file=sys.stderr)
        os.kill(os.getpid(), signal.SIGKILL)
    start = int(os.environ.get("SLURM_RESTART_COUNT", 0))
    node, memory = os.environ["SLURMD_NODENAME"], os.environ.get("SLURM_MEM_PER_NODE")
    sys.stdout.write(f"start {start} on {node} with {memory}\\n")  # in one piece, which stderr cannot tear
    for name in sys.argv[1:][start : start + 1]:
        globals()[name]()
"""
ALL = ["hardware", "stall", "host_memory", "time"]


def write(project, *faults, slurm=None, most=3, **launch):
    launch = {"script": "p.py", "num_gpus": 0, "config_style": "none", "args": list(faults), **launch}
    project.write("p.py", PROGRAM)
    text = repr({"launch": {"retry": {"max": most, "on": ALL}, **launch}, "slurm": slurm or {}})
    project.write("x.yaml", text.replace("'on'", "on"))


def started(project):
    return re.findall(r"start \d on (\S+) with (\S+)", (project.runs()[-1] / "log.out").read_text())


def shown(job):
    return sh("scontrol", "--oneliner", "show", "job", job).stdout


@pytest.mark.each_slurm
def test_a_hardware_fault_moves_the_job_and_the_retries_end(project):
    write(project, "ecc", "ecc", "ecc", most=1)
    job = project.sbatch("x.yaml")
    assert "ECC" in project.until_state("FAILED", "COMPLETED")["detail"]
    (first, _), (second, _) = started(project)
    assert first != second and f"ExcNodeList={first} " in shown(job)
    text = project.quick("status").stdout
    assert re.search(f"start 1 on {first}: .*ECC.*; retry 1 of 1 away from {first}", text)
    assert re.search(f"start 2 on {second}: .*; not retried: it has had its 1 retries", text)
    assert "ECC" in (project.runs()[0] / f"starts/{job}.0/ranks/0.err").read_text()
    assert "has failed" not in project.cli("submit", "x.yaml", "slurm.hold=true").stderr
    project.cli("submit", "x.yaml", "name=y", f"slurm.nodelist={first}", "launch.retry.on=[time]", "--wait", code=1)
    assert "lacks hardware" in project.quick("status", "y").stdout
    assert f"{first} has failed 2 times" in project.cli("submit", "x.yaml", "slurm.hold=true").stderr
    assert "has failed" not in project.cli("submit", "x.yaml", "slurm.hold=true", f"slurm.exclude={first}").stderr


@pytest.mark.each_slurm
def test_more_memory_is_asked_for_and_a_later_mistake_is_not_retried(project):
    write(project, "oom", "mistake", slurm={"mem": "1G"})
    assert "ValueError: bad shape" in project.cli("submit", "x.yaml", "--wait", code=1).stderr
    assert [memory for _, memory in started(project)] == ["1024", "1536"]
    assert starts_of(str(project.runs()[0]))[-1].action == "not retried: the mistake is the program's"


def test_a_fault_after_the_last_restart_is_that_fault_and_no_time_limit(project):
    write(project, "ecc", requeue={"max_restarts": 0}, snapshot=False)
    run = expcompile.load("x.yaml").start(preflight=False)
    status = run.wait()
    assert (status.state, "ECC" in status.remarks) == ("FAILED", True)
    assert "max_restarts" in starts_of(run.folder)[-1].action


def test_a_point_that_stalls_at_one_line_on_two_nodes_is_given_up(project):
    write(project, "hang", "hang", "hang", watchdog={"silence": "3s"}, sweep={"grid": {"env.vars.A": [1]}})
    project.cli("submit", "x.yaml", "--wait", code=1)
    first, second = starts_of(str(next(project.runs()[0].glob("points/*"))))
    assert first.nodes != second.nodes and "on another node too" in second.action
    assert "p.py" in (project.path / first.folder / "stacks.txt").read_text()


@pytest.mark.slow
def test_the_time_limit_brings_more_time_and_what_waits_for_the_job_goes_on_waiting(project):
    write(project, "hang", slurm={"time": 20, "partition": "debug"})
    run = expcompile.load("x.yaml").start()
    later = expcompile.load("x.yaml", ["launch.args=[]"]).start(after=run)
    until((project.path / "ready").exists)
    sh("scontrol", "update", f"job={run.job_ids[0]}", "TimeLimit=0:01")
    sh("scontrol", "update", f"job={run.job_ids[0]}", "EndTime=now+1")
    assert (run.wait().state, later.wait().state) == ("COMPLETED", "COMPLETED")
    assert "TimeLimit=00:02:00" in shown(run.job_ids[0])
    assert "time limit; retry 1 of 3 with a time limit of 00:02:00" in run.status().notes()[-1]


@pytest.mark.each_slurm
@pytest.mark.parametrize("options", [[], ["--signal=TERM", "--full"]])
def test_a_cancelled_job_is_never_brought_back(project, options):
    write(project, "hang", watchdog=True)
    job = project.sbatch("x.yaml")
    until((project.path / "ready").exists)
    sh("scancel", *options, job)
    until(lambda: re.search("JobState=(CANCELLED|FAILED)", shown(job)))
    assert "Restarts=0" in shown(job) and len(started(project)) == 1


@pytest.mark.each_slurm
def test_a_cancel_just_before_the_requeue_wins(project, fake_command):
    fake_command("scontrol", '[[ $1 != requeue ]] || scancel "${@: -1}"; exec $real "$@"')
    write(project, "ecc")
    job = project.sbatch("x.yaml")
    until(lambda: re.search("JobState=(CANCELLED|FAILED|COMPLETED)", shown(job)))
    assert "JobState=CANCELLED" in shown(job) and "Restarts=0" in shown(job)


def running(project, *options):
    job = sh("sbatch", "--parsable", *options, "--wrap=sleep 600", cwd=project.path).stdout.strip()
    until(lambda: "JobState=RUNNING" in shown(job))
    return OwnJob(job)


def test_no_request_goes_beyond_what_could_ever_start(project):
    job = running(
        project, "--partition=debug", "--time=25", "--mem-per-cpu=100", "--cpus-per-task=2", "--exclude=node1"
    )
    assert job.more_time(2).field == "TimeLimit=00:30:00"
    assert job.more_memory(1.5).field == "MinMemoryCPU=150" and job.more_memory(1e6).field == "MinMemoryCPU=128000"
    assert job.away_from(["node2"]).field == "ExcNodeList=node1,node2" and not job.away_from(["node2", "node3"]).field
    job = running(project, "--partition=debug", "--time=30", "--nodelist=node2")
    assert not job.more_time(2).field and not job.away_from(["node2"]).field


@pytest.mark.each_slurm
def test_slurms_own_requeues_for_failed_nodes_end_too(project, fake_command, monkeypatch):
    fake_command("sacct", "printf '%s\\n' PREEMPTED NODE_FAIL NODE_FAIL")
    monkeypatch.setenv("SLURM_JOB_NODELIST", "node1")
    answers = []
    for restarts in range(4):
        monkeypatch.setenv("SLURM_RESTART_COUNT", str(restarts))
        answers.append(Healer(str(project.path), str(project.path), "7", Policy(1, 2, ["stall"])).begin())
    assert answers == ["", "", "", "node1 failed; it has had its 1 retries"]


def test_a_line_that_stalls_on_any_node_is_held_against_none(project, monkeypatch):
    monkeypatch.setenv("SLURM_CLUSTER_NAME", "lab")
    for number, node in enumerate(["a", "a", "b"]):
        assert len(list(faulty_nodes.warnings("", ""))) == (number == 2)
        cause = f"stalled for 9 s: rank 0 on {node} is at t.py:3 in f; rank 1 is at t.py:9 in f"
        faulty_nodes.note(Start("", "7", number, node, time.time(), cause=cause, group="stall", node=node))
    assert not list(faulty_nodes.warnings("", ""))


@pytest.mark.each_slurm
@pytest.mark.parametrize("by_hand", [False, True])
def test_retry_takes_slurm_overrides(project, by_hand):
    write(project, "mistake", slurm={"mem_per_cpu": 100}, retry=False)
    project.sbatch("x.yaml") if by_hand else project.cli("submit", "x.yaml")
    project.until_state("FAILED")
    for override, message in [("lr=1", "--resume"), ("slurm.nodes=2", "--resume"), ("slurm.mem=lots", "a size such")]:
        assert message in project.quick("retry", override, code=2).stderr
    project.cli("retry", "slurm.partition=nowhere", code=4)
    project.cli("retry", "slurm.mem=1.5G", "slurm.time=90m", "--wait", code=1)
    project.cli("retry", project.runs()[0], "slurm.comment=a #b", "--wait", code=1)
    assert all(part in shown(project.status()["job"]) for part in ("TimeLimit=01:30:00", "Comment=a #b"))
    assert [memory for _, memory in started(project)] == ["1536"]


LIGHTNING = """
    import os, sys, time, torch, lightning as L
    class Model(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)
        def training_step(self, batch):
            if self.global_rank == 0: print("step", self.global_step, "on", os.environ["SLURM_JOB_NODELIST"])
            if self.global_step == 5 and not sys.argv[1:]:
                if self.global_rank == 0:  # as if the node had died while it wrote the next one
                    whole = open("checkpoints/epoch=1-step=4.ckpt", "rb").read()
                    with open("checkpoints/epoch=2-step=6.ckpt", "wb") as file: file.write(whole[:-99])
                    open("ready", "w")
                time.sleep(600)
            return self.layer(batch).square().sum()
        def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.1)
    saving = L.pytorch.callbacks.ModelCheckpoint("checkpoints", save_top_k=-1)
    trainer = L.Trainer(max_epochs=4, num_nodes=2, devices=1, accelerator="cpu", strategy="ddp", logger=False,
                        enable_progress_bar=False, enable_model_summary=False, callbacks=[saving])
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(4, 1)), ckpt_path=(sys.argv[1:] or [None])[0])
"""


@pytest.mark.disruptive
@pytest.mark.slow
def test_lightning_ends_on_other_nodes_from_its_checkpoint_when_a_node_goes_down(project, need):
    need("lightning")
    write(project, launcher="srun", num_nodes=2, resume={"find": "checkpoints/*.ckpt", "override": "{}"})
    project.write("p.py", LIGHTNING)
    run = expcompile.load("x.yaml").start()
    until((project.path / "ready").exists)
    node = (run.path / "ranks/0.node").read_text().strip()  # the script's own
    try:
        sh("scontrol", "update", f"nodename={node}", "state=down", "reason=drill")
        until(lambda: starts_of(run.folder)[1:])
    finally:
        sh("scontrol", "update", f"nodename={node}", "state=resume", check=False)  # it may be back already
        until(lambda: sh("sinfo", "-hn", node, "-p", "gpu", "-o", "%t").stdout.strip() in ("idle", "mix"))
    assert run.wait().state == "COMPLETED"
    steps = re.findall(r"step (\d) on (\S+)", run.logs())
    assert [int(step) for step, _ in steps] == [0, 1, 2, 3, 4, 5, 4, 5, 6, 7]
    assert node not in sh("scontrol", "show", "hostnames", steps[-1][1]).stdout.split()
    assert f"{node} failed; Slurm requeued it" in run.status().notes()[-1]


def test_a_resume_asks_for_what_retry_asked_for(project, monkeypatch):
    stages = "[{name: a, slurm: {time: 2m}}]"
    sweep = "{grid: {expcompile.slurm.comment: [x, y]}}"
    launch = f"{{command: ['false'], num_gpus: 0, stages: {stages}, sweep: {sweep}}}"
    project.write("x.yaml", f"expcompile: {{launch: {launch}, slurm: {{mem: 200M}}}}")
    project.cli("submit", "x.yaml", "--wait", code=1)
    monkeypatch.setenv("MY_TOKEN", "Zq8vLm3xTk9pWr5y")
    assert "secret" in project.quick("retry", "slurm.comment=Zq8vLm3xTk9pWr5y", code=2).stderr
    project.cli("retry", "slurm.time=9m", "slurm.mem_per_cpu=100M", "slurm.comment=z", "--wait", code=1)
    plan = expcompile.load(None, resume=True).plan
    asked = [[one.directives.get(key) for key in ("time", "mem", "mem-per-cpu", "comment")] for one in plan.stages]
    assert asked == [["00:09:00", None, "100M", comment] for comment in "xy"]
