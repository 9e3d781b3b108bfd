"""Our jobs and our executor are held to submitit's own. EXPCOMPILE_TEST_CASES sets the number of generated requests."""

import asyncio
import os
import pickle
import random
import re
import shlex

import pytest
import submitit
from project import sh, until
from submitit.core.utils import FailedJobError, UncompletedJobError
from submitit.helpers import CommandFunction, as_completed

import expcompile

WHERE = ["local", pytest.param("slurm", marks=pytest.mark.cluster)]


@pytest.fixture(params=["submitit", "expcompile"])
def start(request, project, where):
    """Runs a line of shell code as a job."""

    def start(code):
        if request.param == "expcompile":
            return expcompile.load({"launch": {"command": ["bash", "-c", code], "num_gpus": 0}}).submit(where)
        executor = submitit.AutoExecutor(project.path / "logs", cluster=where)
        executor.update_parameters(timeout_min=10)
        return executor.submit(CommandFunction(["bash", "-c", code]))

    return start


@pytest.mark.parametrize("where", WHERE)
@pytest.mark.each_python
@pytest.mark.each_slurm
def test_what_a_job_promises(project, start):
    job = start("until [ -e go ]; do sleep 0.1; done; echo to-out; echo to-err >&2")
    failing = start("echo the-cause >&2; exit 3")
    assert isinstance(job, submitit.Job)
    assert not job.done()
    assert (job.num_tasks, job.task(0), job.task_id) == (1, job, 0)
    assert job.job_id in repr(job) and job.job_id != failing.job_id
    with pytest.raises(ValueError, match="between 0 and 0"):
        job.task(1)
    copy = pickle.loads(pickle.dumps(job))
    assert next(as_completed([job, failing], poll_frequency=0.1)) is failing

    project.write("go", "")
    assert job.results() == [job.result()] == [asyncio.run(job.awaitable().result())] == [copy.result()]
    assert job.done() and job.exception() is None and copy.job_id == job.job_id
    assert until(lambda: "to-out" in job.stdout() and "to-out" in job.paths.stdout.read_text())
    assert until(lambda: "to-err" in job.stderr() and "to-err" in job.paths.stderr.read_text())
    job.cancel(check=False)
    assert job.exception() is None

    assert isinstance(failing.exception(), FailedJobError)
    with pytest.raises(FailedJobError, match="the-cause"):
        failing.result()


@pytest.mark.parametrize("where", ["local"])
@pytest.mark.parametrize("by_deletion", [False, True])
def test_a_cancelled_job_has_no_result(project, start, by_deletion, monkeypatch):
    monkeypatch.setattr(submitit.Job, "_results_timeout_s", 0)
    job = start("echo $$ >started; while kill -0 $PPID; do sleep 0.1; done")
    process = until(lambda: (path := project.path / "started").exists() and path.read_text().strip())
    if by_deletion:
        job.cancel_at_deletion()
        del job
    else:
        job.cancel()
        assert isinstance(job.exception(), UncompletedJobError)
    until(lambda: sh("ps", "-o", "state=", process, check=False).stdout.strip() in ("", "Z"))


@pytest.mark.parametrize("where", WHERE)
def test_a_sweeps_streams_are_its_points_streams(project, where):
    launch = {"command": ["bash", "-c", "echo out $0; echo err $0 >&2", "${n}"], "num_gpus": 0}
    launch |= {"sweep": {"grid": {"n": [1, 2]}}, "local": {"constrain_total": False}, "config_style": "none"}
    job = expcompile.load({"launch": launch, "n": 0}).submit(where)
    job.result()
    assert re.findall(r"(?m)^out \d", job.stdout()) == ["out 1", "out 2"]
    assert re.findall(r"(?m)^err \d", job.stderr()) == ["err 1", "err 2"]


@pytest.mark.parametrize(
    ("in_file", "later", "callers", "mask"),
    [(0, None, None, ""), (0, None, "2,3", ""), (2, 1, None, "0"), (0, 2, None, "0,1"), (2, 1, "2,3", "2")],
)
def test_a_local_function_sees_the_gpus_that_were_asked_for(project, monkeypatch, in_file, later, callers, mask):
    if callers:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", callers)
    executor = expcompile.load({"launch": {"num_gpus": in_file}}).executor("local")
    executor.update_parameters(gpus_per_node=later)
    assert executor.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result() == mask


@pytest.mark.cluster
def test_later_parameters_reach_the_functions_of_an_array(project):
    executor = expcompile.load({"launch": {"num_gpus": 2}, "slurm": {"cpus_per_task": 1, "time": 10}}).executor()
    executor.update_parameters(cpus_per_task=4, gpus_per_node=1)
    cpus, mask = executor.map_array(os.getenv, ["SLURM_CPUS_PER_TASK", "CUDA_VISIBLE_DEVICES"])
    assert (cpus.result(), len(mask.result().split(","))) == ("4", 1)
    assert "wckey" not in cpus.paths.submission_file.read_text()


def request_of(executor):
    """The directives, without those about logs, and the CPU count that srun ends up with."""
    text = executor._executor._make_submission_file_text("true", "0")
    options = [shlex.split(line)[1][2:].partition("=")[::2] for line in text.splitlines() if line.startswith("#SBATCH")]
    assert len(dict(options)) == len(options), "an option is given twice"
    return {name: value for name, value in options if name not in ("output", "error")}, text


# The same request as the file and as submitit spell it, by what a later value replaces
IN_BOTH = {
    "time": lambda n: ({"slurm": {"time": 10 * n}}, {"timeout_min": 10 * n}),
    "nodes": lambda n: ({"launch": {"num_nodes": n}}, {"nodes": n}),
    "tasks": lambda n: ({"launch": {"procs_per_node": n}}, {"tasks_per_node": n}),
    "gpus": lambda n: ({"launch": {"num_gpus": n}}, {"slurm_gres": f"gpu:{n}"}),
    "cpus": lambda n: ({"slurm": {"cpus_per_task": n}}, {"cpus_per_task": n}),
    "mem": lambda n: ({"slurm": {"mem": f"{n}G"}}, {"slurm_mem": f"{n}G"}),
    "partition": lambda n: ({"slurm": {"partition": f"p{n}"}}, {"slurm_partition": f"p{n}"}),
    "mail": lambda n: ({"slurm": {"mail_user": f"m{n}"}}, {"slurm_mail_user": f"m{n}"}),
    "wckey": lambda n: ({"slurm": {"wckey": f"w{n}"}}, {"slurm_wckey": f"w{n}"}),
    "comment": lambda n: ({"slurm": {"comment": f"a b{n}"}}, {"slurm_comment": f"a b{n}"}),
    "nice": lambda n: ({"slurm": {"nice": n}}, {"slurm_additional_parameters": {"nice": n}}),
}
OTHER_SPELLINGS = {
    "gpus": [{"gpus_per_node": 1}, {"slurm_gpus_per_task": 1}, {"slurm_additional_parameters": {"gpus": 3}}],
    "mem": [{"mem_gb": 1.5}, {"slurm_mem_per_cpu": "1G"}],
    "cpus": [{"slurm_cpus_per_task": 7}, {"slurm_additional_parameters": {"cpus-per-task": 6}}],
    "time": [{"slurm_time": 77}],
    "comment": [{"slurm_comment": "c", "slurm_srun_args": ["--label"], "slurm_setup": ["umask 7"]}],
}


def merged(calls):
    """As one call to `update_parameters`."""
    additional = {k: v for call in calls for k, v in call.get("slurm_additional_parameters", {}).items()}
    return {k: v for call in calls for k, v in call.items()} | {"slurm_additional_parameters": additional}


def test_the_same_parameters_give_submitits_request(project, monkeypatch):
    project.write("bin/srun", "#!/bin/sh\nexit 1\n", executable=True)  # submitit only looks for it
    monkeypatch.setenv("PATH", str(project.path / "bin"), prepend=":")
    for seed in range(int(os.environ.get("EXPCOMPILE_TEST_CASES", "100"))):
        choose = random.Random(seed)
        file, wanted = {"name": "job", "launch": {"launcher": "srun"}, "slurm": {}}, {}
        for key in ("time", "nodes", "tasks", "gpus", *choose.sample(list(IN_BOTH)[4:], 4)):
            sections, wanted[key] = IN_BOTH[key](choose.choice([1, 2, 4]))
            for name, section in sections.items():
                file[name] |= section
        keys = choose.sample(list(IN_BOTH), choose.randrange(5))
        later = {key: choose.choice([IN_BOTH[key](8)[1], *OTHER_SPELLINGS.get(key, [])]) for key in keys}
        ours = expcompile.load(file).executor("slurm")
        ours.update_parameters(**merged(later.values()))
        ours.update_parameters(slurm_signal_delay_s=5)
        theirs = submitit.AutoExecutor(project.path, cluster="slurm")
        theirs.update_parameters(name="job", slurm_signal_delay_s=5, **merged((wanted | later).values()))

        (request, script), (expected, _) = request_of(ours), request_of(theirs)
        assert request == {name: value for name, value in expected.items() if value != "submitit"}, (file, later)
        assert re.findall(r"srun .*--cpus-per-task=(\d+)", script) == re.findall(
            r"\d+", request.get("cpus-per-task", "")
        )
        assert ("--label" in script) == ("slurm_srun_args" in later.get("comment", {}))


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("gres", "later", "asked"),
    [
        ("gpu:a100:2", {"gpus_per_node": 1}, {"gres": "gpu:a100:1"}),
        ("gpu:2,shard:1", {"gpus_per_node": 1}, {"gres": "shard:1", "gpus-per-node": "1"}),
        ("gpu:2", {"slurm_gres": "shard:1"}, {"gres": "gpu:2,shard:1"}),
    ],
)
def test_a_later_count_keeps_the_kind_of_gpu(project, gres, later, asked):
    executor = expcompile.load({"launch": {"num_gpus": 2}, "slurm": {"gres": gres}}).executor()
    executor.update_parameters(**later)
    assert {name: value for name, value in request_of(executor)[0].items() if name.startswith("g")} == asked


@pytest.mark.cluster
def test_the_files_requeue_is_submitits(project):
    executor = expcompile.load({"launch": {"requeue": {"signal_before": 300, "max_restarts": 9}}}).executor()
    assert (request_of(executor)[0]["signal"], executor._executor.max_num_timeout) == ("USR2@300", 9)
    executor.update_parameters(slurm_signal_delay_s=5)
    assert request_of(executor)[0]["signal"] == "USR2@5"


def test_a_wrong_parameter_is_refused_and_changes_nothing(project):
    executor = expcompile.load({"slurm": {"time": 9}}).executor("local")
    before = dict(executor.parameters)
    with pytest.raises(NameError, match="Valid arguments"):
        executor.update_parameters(slurm_nonsense=1, timeout_min=1)
    with pytest.raises(ValueError, match="only one node"):
        executor.update_parameters(nodes=2)
    assert executor.parameters == before


def test_a_private_files_environment_stays_private(project):
    project.write("e.yaml", "env: {vars: {KEY: mine}}").chmod(0o600)
    expcompile.load("e.yaml").executor("local")
    (script,) = project.path.glob("outputs/.submitit/*.sh")
    assert "mine" in script.read_text() and script.stat().st_mode & 0o077 == 0
