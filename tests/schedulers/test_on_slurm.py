"""Jobs on the lab, when all goes well or the program is at fault."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import uuid

import pytest
import submitit
from project import DEMOS, LAB, sh, until

import expcompile

pytestmark = pytest.mark.cluster

FOUR_RANKS = {"num_nodes": 2, "num_gpus": 2, "launcher": "srun"}
WAIT_FOR_GO = "while not os.path.exists('go'): time.sleep(0.1)"


def write(project, then="", name="x", launch=None, **more):
    experiment = {"launch": launch or {"num_gpus": 0}, "env": {"vars": {"THEN": then}}, **more}
    return project.write(f"{name}.yaml", json.dumps(experiment))


def accounted(job_id):
    def ended():
        state = sh("sacct", "-nXP", "-j", job_id, "-o", "State,ExitCode").stdout.strip()
        return state if state and not state.startswith(("RUNNING", "PENDING")) else None

    return until(ended)


@pytest.mark.slow
def test_two_torchrun_jobs_share_two_nodes_by_submit_and_by_plain_sbatch(project, need):
    """The first holds its rendezvous, at the address that its set-up chose, until the demo has ended."""
    need("torch")
    same_nodes = "slurm.nodelist=node[1-2]"
    variables = {"MASTER_ADDR": "${ADDRESS}", "CHOSEN": "${MASTER_ADDR}:${MASTER_PORT}"}
    env = {"setup": ["export ADDRESS=$(hostname -I | cut -d' ' -f1)"], "vars": variables}
    env["vars"]["THEN"] = f"{WAIT_FOR_GO}\nos.write(1, b'done')"
    job = expcompile.load({"launch": {"num_gpus": 0, "num_nodes": 2}, "env": env}, [same_nodes]).submit()
    until(lambda: len(project.calls()) == 2)

    project.write("submit.sh", project.quick("sbatch", DEMOS / "two_nodes.yaml", same_nodes).stdout.encode())
    for name in ("python", "torchrun"):
        project.write(f"bin/{name}", f'#!/bin/sh\nexec {shutil.which(name)} "$@"\n', executable=True)
    path = f"{project.path}/bin:{os.path.dirname(shutil.which('sbatch'))}:/usr/bin:/bin"
    assert not shutil.which("expcompile", path=path)
    by_hand = sh("sbatch", "--parsable", "submit.sh", env={**os.environ, "PATH": path}).stdout.strip()
    project.cli("wait", by_hand)
    log = (project.path / f"all_reduce_two_nodes-{by_hand}.out").read_text()
    assert "ranks=4 sum=5050\n" in log
    assert project.cli("logs", by_hand).stdout == log
    assert re.findall("rank . of 4 on node.", project.cli("logs", by_hand, "--node", "node2").stdout) == [
        "rank 2 of 4 on node2",
        "rank 3 of 4 on node2",
    ]
    assert project.cli("logs", by_hand, "--rank", "1").stdout.startswith("rank 1 of 4 on node1")

    project.write("go", "")
    assert isinstance(job, submitit.SlurmJob)
    assert (job.result(), job.state, job.stdout().count("done")) == (0, "COMPLETED", 2)
    ranks = [call["env"] for call in project.calls()]
    assert sorted((env["RANK"], env["SLURM_NODEID"]) for env in ranks) == [("0", "0"), ("1", "1")]
    assert all(f"{env['MASTER_ADDR']}:{env['MASTER_PORT']}" == env["CHOSEN"] for env in ranks)


@pytest.mark.each_slurm
def test_a_crash_raises_and_is_failed_in_sacct(project):
    write(project, "print('bad batch', file=sys.stderr); sys.exit(7)")
    experiment = expcompile.load("x.yaml", ["launch.snapshot=false"])  # as a printed script runs
    job = experiment.submit()
    with pytest.raises(expcompile.JobFailedError, match="bad batch"):
        job.result()
    assert (job.state, job.stderr(), accounted(job.job_id)) == ("FAILED", "bad batch\n", "FAILED|7:0")
    saved, printed = job.paths.submission_file.read_text(), experiment.sbatch()
    for part in (r"(?s)\A.*?\n\n", r"(?s)# Set-up.*# Launch", r"python /\S+"):  # all but the bookkeeping
        assert re.search(part, saved)[0] == re.search(part, printed)[0]
    code = f"import expcompile; print(expcompile.attach({job.job_id!r}).state)"
    assert sh(sys.executable, "-c", code).stdout == "FAILED\n"


@pytest.mark.each_slurm
def test_srun_gives_each_gpu_a_task_and_keeps_the_schedulers_mask(project):
    write(project, WAIT_FOR_GO, "holder", {"num_gpus": 1}, slurm={"nodelist": "node3"})
    write(project, launch=FOUR_RANKS, slurm={"nodelist": "node[2-3]", "cpus_per_task": 3})
    project.cli("submit", "holder.yaml")
    [holder] = until(project.calls)
    project.cli("submit", "x.yaml", "--wait")
    ranks = sorted((call["env"] | {"host": call["host"]} for call in project.calls()[1:]), key=lambda env: env["RANK"])
    assert [(e["RANK"], e["LOCAL_RANK"], e["host"]) for e in ranks] == list(
        zip("0123", "0101", ["node2"] * 2 + ["node3"] * 2, strict=True)
    )
    assert {(e["WORLD_SIZE"], e["MASTER_ADDR"], e["SLURM_CPUS_PER_TASK"]) for e in ranks} == {("4", "node2", "3")}
    assert len({e["MASTER_PORT"] for e in ranks}) == 1 and int(ranks[0]["MASTER_PORT"]) < 32768
    assert holder["env"]["CUDA_VISIBLE_DEVICES"] not in ranks[3]["CUDA_VISIBLE_DEVICES"].split(",")


def test_a_file_that_one_node_lacks_stops_the_job_and_names_the_node(project):
    name = uuid.uuid4().hex
    (LAB / "disks/node1" / name).write_text("")
    check = {"path": str(LAB / "local" / name), "when": "job"}
    write(project, launch={**FOUR_RANKS, "preflight": [check]}, slurm={"nodelist": "node[1-2]"})
    said = project.cli("submit", "x.yaml", "--follow", code=3).stderr
    assert f"preflight: node2: missing path {check['path']}" in said
    assert "preflight: node1" not in said
    assert (project.calls(), project.status()["exit_status"]) == ([], 3)


@pytest.mark.parametrize(
    ("launcher", "fault", "cause"),
    [
        ("srun", "raise ValueError('bad loss')", "ValueError: bad loss"),
        ("srun", "os.kill(os.getpid(), 9)", "killed by SIGKILL"),
        pytest.param("torchrun", "os.kill(os.getpid(), 9)", "killed by SIGKILL", marks=pytest.mark.slow),
    ],
)
@pytest.mark.each_slurm
def test_one_rank_of_four_fails(project, need, launcher, fault, cause):
    need("torch")
    then = (
        f"while len(os.listdir('calls')) < 4: time.sleep(0.1)\nif os.environ['RANK'] == '2': {fault}\ntime.sleep(300)"
    )
    write(project, then, launch={**FOUR_RANKS, "launcher": launcher})
    project.cli("submit", "x.yaml", "--wait", code=1)
    [host] = [call["host"] for call in project.calls() if call["env"]["RANK"] == "2"]
    table = project.quick("status").stdout
    assert f"rank 2 on {host}: {cause}" in table
    assert "Next: expcompile logs outputs/x_" in table and "--rank 2" in table
    until(lambda: not project.processes(), 15)


@pytest.mark.each_slurm
def test_cancelled_while_pending(project):
    write(project)
    pending = expcompile.load("x.yaml", ["slurm.begin=now+1hour"]).submit()
    status = until(lambda: (status := project.status())["expected_start"] and status)
    assert (pending.state, status["detail"]) == ("PENDING", "BeginTime")
    pending.cancel()
    with pytest.raises(expcompile.JobFailedError, match="CANCELLED"):
        pending.result()


@pytest.mark.each_slurm
def test_after_runs_on_success_and_never_stays_pending(project):
    write(project, WAIT_FOR_GO + "\nsys.exit(int(os.environ['CODE']))", "first")
    write(project, name="second")
    for code in "01":
        project.cli("submit", "first.yaml", f"name=first{code}", f"env.vars.CODE={code}")
        project.cli("submit", "second.yaml", f"name=second{code}", "--after", f"first{code}")
        assert project.status()["state"] == "PENDING"
    project.write("go", "")
    project.cli("wait", "second0")
    assert "waited for did not succeed" in project.cli("wait", "second1", code=1).stderr
    assert "did not succeed" in project.cli("submit", "second.yaml", "--after", "first1", code=1).stderr
    project.cli("submit", "second.yaml", "--after", "first0", "--wait")


@pytest.mark.parametrize("pack", [1, 2])
def test_after_a_sweep_whose_failed_point_was_retried_while_another_ran(project, pack):
    shell = "if [ $0 = 1 ]; then [ -e mended ]; else until [ -e go ]; do sleep 0.1; done; fi"
    launch = {"num_gpus": 0, "snapshot": False, "command": ["bash", "-c", shell, "${n}"]}
    sweep = {"grid": {"n": [1, 2]}, "pack": pack}
    run = expcompile.load({"launch": launch | {"sweep": sweep}, "n": 0}).start(preflight=False)
    until(lambda: [task.state for task in run.tasks()] == ["FAILED", "RUNNING"])
    project.write("mended", "")
    assert run.retry()
    later = expcompile.load({"name": "later", "launch": launch, "n": 1})
    if pack > 1:  # whose job will end as a failure
        with pytest.raises(expcompile.UsageError, match="expcompile wait"):
            later.start(preflight=False, after=run)
    else:
        waiting = later.start(preflight=False, after=run)
        assert waiting.status().state == "PENDING"
        project.write("go", "")
        assert waiting.wait().state == "COMPLETED"


def test_retry_of_a_script_that_was_submitted_by_hand(project):
    write(project, "assert os.path.exists('fixed')", lr=1)
    job = project.sbatch("x.yaml")
    until(project.runs)
    project.cli("wait", job, code=1)
    project.write("x.yaml", "lr: 2")
    project.write("fixed", "")
    project.cli("retry", job, "--wait")
    assert [call["config"] for call in project.calls()] == [{"lr": 1}] * 2
    assert len(project.runs()) == 1


@pytest.mark.each_slurm
def test_own_log_paths_are_honoured_and_linked(project):
    write(project, "print('out'); print('err', file=sys.stderr)", launch={"output_dir": "100% odd 'dir'"})
    project.cli("submit", "x.yaml", "--wait")
    job = expcompile.load("x.yaml", ["slurm.output=my logs/%j.log", "slurm.error=my logs/%j.err"]).submit()
    job.result()
    assert (project.path / f"my logs/{job.job_id}.log").read_text() == job.stdout() == "out\n"
    assert [path.read_text() for path in project.path.glob("100% odd 'dir'/x_*/log.err")] == ["err\n"] * 2


def test_stray_sbatch_variables_change_nothing(project, monkeypatch):
    write(project, slurm={"partition": "gpu"})
    for name, value in {"PARTITION": "debug", "ARRAY_INX": "0-3", "TIMELIMIT": "1"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    assert "ignoring SBATCH_PARTITION" in project.cli("submit", "x.yaml", "--wait").stderr
    assert [call["env"]["SLURM_JOB_PARTITION"] for call in project.calls()] == ["gpu"]


@pytest.mark.each_slurm
def test_submitting_from_inside_a_job(project):
    write(project, name="inner", launch=FOUR_RANKS)
    then = "import expcompile; del os.environ['THEN']; expcompile.load('inner.yaml').submit()"
    write(project, then, launch={"launcher": "srun"}, slurm={"mem": "1G", "cpus_per_task": 5})
    project.cli("submit", "x.yaml", "--wait")
    project.cli("wait", "inner")
    inner = [call["env"] for call in project.calls()[1:]]
    assert sorted(env["RANK"] for env in inner) == list("0123")
    assert all("SLURM_MEM_PER_NODE" not in env and "/inner_" in env["EXPCOMPILE_RUN_DIR"] for env in inner)


@pytest.mark.each_slurm
def test_run_inside_salloc_uses_the_allocation(project):
    write(project, launch={"num_gpus": 0})
    run = f"{sys.executable} -m expcompile run x.yaml"
    sh("salloc", "-N2", "-w", "node[2-3]", "bash", "-ec", f"{run}; {run} launch.num_nodes=2 launch.launcher=srun")
    one, *two = (call["host"] for call in project.calls())
    assert one in ("node2", "node3") and sorted(two) == ["node2", "node3"]


def test_the_executor_has_the_files_resources_and_environment(project):
    write(project, "mark", launch={"num_gpus": 2}, slurm={"partition": "debug", "cpus_per_task": 3, "time": "20m"})
    job = expcompile.load("x.yaml").executor().submit(lambda: dict(os.environ))
    env = job.result()
    assert [env[name] for name in ("THEN", "SLURM_JOB_PARTITION", "SLURM_CPUS_PER_TASK")] == ["mark", "debug", "3"]
    assert len(env["CUDA_VISIBLE_DEVICES"].split(",")) == 2
    assert sh("squeue", "-h", "-t", "all", "-j", job.job_id, "-o", "%l").stdout == "20:00\n"


def test_status_asks_slurm_once_however_many_runs(project, fake_command):
    write(project, slurm={"hold": True})
    jobs = [expcompile.load("x.yaml").submit() for _ in range(3)]
    for name in ("squeue", "sacct", "scontrol"):
        fake_command(name, f'echo {name} >> asked; exec $real "$@"')
    assert project.quick("status").stdout.count("JobHeld") == 3
    assert (project.path / "asked").read_text() == "squeue\n"
    assert [job.state for job in jobs] == ["PENDING"] * 3
    assert (project.path / "asked").read_text().count("squeue") < 4


def test_following_and_watching_end_with_the_run(project):
    write(project, "print('one'); time.sleep(1); print('two')")
    project.cli("submit", "x.yaml")
    assert project.cli("logs", "-f").stdout == "one\ntwo\n"
    assert "COMPLETED" in project.cli("status", "--watch").stdout


def test_wait_takes_a_queued_script_for_the_latest_run_of_its_name(project):
    project.write("a.yaml", "launch: {command: [test, '${n}', '=', 1], num_gpus: 0}\nn: 1")
    earlier = project.sbatch("a.yaml", "slurm.hold=true")
    assert json.loads(project.cli("wait", "--timeout=0", "--json", code=1).stdout)["job"] == earlier
    time.sleep(1)  # Slurm notes the time of a submission in whole seconds
    project.cli("run", "a.yaml")
    sh("sbatch", "--hold", "--job-name=a", "--wrap=true")  # not one of ours
    project.sbatch("a.yaml", "slurm.hold=true", "launch.output_dir=elsewhere")
    project.cli("wait", "a")
    job = project.sbatch("a.yaml", "n=2", "slurm.hold=true")
    for name in ([], ["a"], [job]):
        assert f"job {job} is still PENDING" in project.cli("wait", *name, "--timeout=0", code=1).stderr
    waiting = project.start("wait", "a", stderr=subprocess.PIPE, text=True)
    assert job in waiting.stderr.readline()
    sh("scontrol", "release", job)
    assert "FAILED: exit status 1" in waiting.communicate()[1]


def test_wait_finds_a_queued_script_whose_output_folder_is_quoted(project):
    project.write("a.yaml", "launch: {command: ['true'], num_gpus: 0, output_dir: \"Ada's runs\"}\nslurm: {hold: true}")
    job = project.sbatch("a.yaml")
    waited = project.cli("wait", "--output-dir=Ada's runs", "--timeout=0", code=1)
    assert f"job {job} is still PENDING" in waited.stderr


def test_resuming_a_finished_run_promises_no_start(project):
    project.write("a.yaml", "launch: {num_gpus: 0}")
    assert "expected start" in project.cli("submit", "a.yaml", "--wait").stderr
    said = project.cli("submit", "a.yaml", "--resume").stderr
    assert ("already finished" in said, "expected start" in said) == (True, False)
