"""Requests held against the lab. Slurm is stood in for only where it has to fail."""

import contextlib
import json
import os
import random
import re
import shutil

import pytest
from project import LAB, ROOT, sh, until

import expcompile
from expcompile.schedulers.slurm.live_check import check_live

LAB_PARTITIONS = ("gpu", "k100ai", "debug", "scavenge")


def live(project, text="", *overrides):
    """`text` starts on line 2."""
    project.write("x.yaml", f"name: x\n{text}\n")
    return check_live(expcompile.load("x.yaml", ["launch.script=train.py", *overrides], "generic").plan)


def only_problem(result, severity="error"):
    assert [problem.severity for problem in result.problems] == [severity], result
    return result.problems[0]


def queued(project):
    return [line for line in sh("squeue", "-ht", "all", "-o", "%Z").stdout.splitlines() if line == str(project.path)]


@pytest.fixture
def stand_in(project, monkeypatch):
    """Puts shell code in place of a Slurm command, which is then `$real`."""
    path = os.environ["PATH"]
    monkeypatch.setenv("PATH", f"{project.path}/bin:{path}")

    def stand_in(name, code):
        real = shutil.which(name, path=path)
        project.write(f"bin/{name}", f"#!/bin/bash\necho {name} >>asked\nreal={real}\n{code}\n", executable=True)

    return stand_in


@pytest.mark.each_slurm
@pytest.mark.cluster
@pytest.mark.parametrize(
    ("text", "said", "fits"),
    [
        ("slurm: {partition: gpuu}", "no partition `gpuu`", "gpu, k100ai, scavenge"),
        ("slurm: {time: 3d}", "3-00:00:00, but the partition `gpu` allows 2-00:00:00", "k100ai, scavenge"),
        ("slurm: {time: 0}", "unlimited time", "scavenge"),
        ("slurm: {partition: 'debug,gpu', time: 1h}", "`debug` allows 00:30:00", "gpu, k100ai, scavenge"),
        ("launch: {num_nodes: 2}\nslurm: {partition: debug, time: 5}", "allows 1 node", "gpu, k100ai, scavenge"),
        ("launch: {num_nodes: 4}", "4 nodes, but the partition `gpu` has 3", "no open partition"),
        ("slurm: {cpus_per_task: 129}", "allows 128 CPUs", "no open partition"),
        ("slurm: {mem: 251G}", "allows 250G", "no open partition"),
        ("slurm: {mem_per_cpu: 100G, cpus_per_task: 3}", "300G of memory", "no open partition"),
        ("launch: {num_gpus: 5}", "5 of `gpu` a node, but the partition `gpu` has 4", "no open partition"),
        ("slurm: {gres: 'gpu:a100:1'}", "`gpu:a100` a node, but the partition `gpu` has none", "no open partition"),
        ("slurm: {gres: 'fpga:1'}", "It has `dcu`, `gpu`", "no open partition"),
        ("slurm: {constraint: ib}", "meets the constraint `ib`", "no open partition"),
        ("slurm: {reservation: mine}", "Requested reservation is invalid", None),
        ("slurm: {extra: {colour: red}}", "unrecognized option '--colour=red'", None),
    ],
)
def test_each_limit_is_caught_with_its_line(project, text, said, fits):
    problem = only_problem(live(project, text))
    assert (problem.at.file, problem.at.line) == ("x.yaml", 2)
    assert said in str(problem) and "sbatch says: " in problem.fix
    assert problem.code == ("live-refused" if "reservation" in text or "extra" in text else "live-limit")
    assert re.findall(r"It would fit in (.*)\.", problem.fix) == ([fits] if fits else [])


@pytest.mark.cluster
def test_submit_stops_before_queueing_and_check_agrees(project):
    project.write("x.yaml", "launch: {script: train.py}\nslurm:\n  time: 3d\n")
    done = project.cli("submit", "x.yaml", code=4)
    assert "x.yaml:3:9" in done.stderr and "It would fit in k100ai, scavenge." in done.stderr
    assert (queued(project), project.runs()) == ([], [])
    report = project.quick("check", "--live", "--json", "x.yaml", code=None)
    assert report.returncode and "live-limit" in json.dumps(json.loads(report.stdout))
    project.quick("check", "x.yaml")


@pytest.mark.each_slurm
@pytest.mark.cluster
def test_a_request_at_every_limit_passes_with_its_start_and_cost(project):
    slurm = "slurm: {time: 2d, cpus_per_task: 128, mem: 250G, account: unknown, qos: unknown}"
    result = live(project, f"launch: {{num_nodes: 3, num_gpus: 4}}\n{slurm}")
    assert result.problems == []
    assert re.fullmatch(r"expected start: \d{4}-\d\d-\d\d [\d:]{8} in the partition `gpu`", result.notes[0])
    assert result.notes[1:] == ["GPU-hours: at most 576"]
    assert live(project, "launch: {num_gpus: 0}").notes[1:] == []
    assert queued(project) == []


@pytest.mark.cluster
@pytest.mark.slow
def test_the_partitions_that_are_named_are_those_that_sbatch_takes(project):
    draw, refused = random.Random(7), 0
    for _ in range(30):
        slurm = {"time": draw.choice([30, 31, 2880, 2881, 10081]), "mem": draw.choice(["1G", "256000M", "256001M"])}
        slurm["cpus-per-task"], nodes, gpus = draw.choice([1, 128, 128, 129]), draw.randint(1, 3), draw.randint(0, 5)
        request = [*(f"--{k}={v}" for k, v in slurm.items()), f"-N{nodes}", f"--gres=gpu:{gpus}", "--wrap=:"]
        takes = [
            p for p in LAB_PARTITIONS if not sh("sbatch", "--test-only", "-p", p, *request, check=False).returncode
        ]
        text = json.dumps(slurm | {"partition": "debug"})
        problems = live(project, f"launch: {{num_nodes: {nodes}, num_gpus: {gpus}}}\nslurm: {text}").problems
        assert {problem.code for problem in problems} == (set() if "debug" in takes else {"live-limit"}), request
        for problem in problems:
            refused += 1
            assert f"It would fit in {', '.join(takes) or 'no open partition'}." in problem.fix, request
    assert refused > 20


@pytest.mark.cluster
def test_a_sweep_is_held_request_by_request_and_a_long_one_is_no_fault(project):
    result = live(
        project, f"launch: {{sweep: {{grid: {{n: {list(range(250))}}}, pack: 2}}}}\nslurm: {{time: 1h}}\nn: 0"
    )
    assert result.problems == []
    assert result.notes[1:] == [
        "an array holds 101 jobs here, so `submit` splits these 125 into several",
        "GPU-hours: at most 250, in 125 jobs",
    ]
    text = "launch:\n  sweep:\n    grid:\n      launch.num_gpus: [1, 8]\n      slurm.time: [1h, 2h]"
    assert only_problem(live(project, text)).at.line == 5


@pytest.mark.each_slurm
@pytest.mark.cluster
def test_a_sweep_is_refused_where_there_are_no_arrays(project, stand_in):
    stand_in("sbatch", '[[ $* != *--array* ]] || exec $real "$@" --array=101; exec $real "$@"')
    stand_in("scontrol", """$real "$@" | sed 's/^MaxArraySize.*/MaxArraySize = 0/'""")
    problem = only_problem(live(project, "launch: {sweep: {grid: {n: [1, 2]}}}\nn: 0"))
    assert (problem.at.line, "MaxArraySize is 0" in problem.message) == (2, True)
    assert live(project).problems == []


@pytest.mark.cluster
def test_each_stage_of_a_pipeline_is_held(project):
    stages = "launch:\n  stages:\n    - {name: a, workers: 3}\n    - {name: b, slurm: {time: %s}}\nslurm: {time: 1h}"
    assert only_problem(live(project, stages % "3d")).at.line == 5
    assert live(project, stages % "2h").notes[1:] == ["GPU-hours: at most 5, in 4 jobs"]


@pytest.mark.cluster
def test_an_exported_partition_is_the_one_that_is_held(project, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "debug")
    assert "`debug` allows 00:30:00" in only_problem(live(project)).message


@pytest.mark.cluster
@pytest.mark.parametrize("broken", ["scontrol", "sinfo"])
def test_without_one_query_the_rest_still_works(project, stand_in, broken):
    stand_in(broken, "echo 'Access/permission denied' >&2; exit 1")
    assert live(project).problems == []
    result = live(project, "slurm: {time: 3d}")
    assert "Requested time limit is invalid" in only_problem(result).fix
    assert re.fullmatch(r"not checked: .* \(Access/permission denied\)", result.notes[-1])


@pytest.mark.each_slurm
@pytest.mark.cluster
def test_a_job_that_the_sites_filter_mends_is_no_fault(project, stand_in):
    stand_in("sbatch", 'exec $real "$@" --partition=scavenge')
    result = live(project, "slurm: {time: 9d, partition: routed}")
    assert result.problems == [] and "`scavenge`" in result.notes[0]


@pytest.mark.cluster
def test_a_limit_that_a_plug_in_may_have_mended_is_only_a_warning(project, stand_in):
    stand_in("sbatch", 'exec $real "$@" --time=10')
    stand_in("scontrol", """$real "$@" | sed 's/^JobSubmitPlugins.*/JobSubmitPlugins = lua/'""")
    assert "may never start it" in only_problem(live(project, "slurm: {time: 3d}"), "warning").fix


def test_without_slurm_everything_is_skipped(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project.path))
    result = live(project, "slurm: {time: 30d}")
    assert result.problems == []
    assert result.notes[:2] == [
        "GPU-hours: at most 720",
        "not checked: `sbatch --test-only` (`sbatch` is not on the PATH)",
    ]


@pytest.mark.parametrize(
    "silence", ["exec sleep 60", "echo 'allocation failure: Unable to contact slurm controller' >&2; exit 1"]
)
def test_after_one_silence_nothing_more_is_asked(project, stand_in, monkeypatch, silence):
    for name in ("sbatch", "scontrol", "sinfo", "sacctmgr"):
        stand_in(name, silence)
    monkeypatch.setenv("EXPCOMPILE_SLURM_TIMEOUT", "1")
    result = live(project, "launch: {sweep: {grid: {launch.num_gpus: [1, 2, 99]}}}")
    assert result.problems == []
    assert result.notes[-1].startswith("not checked: `sbatch --test-only`, the cluster's settings, the partitions (")
    assert (project.path / "asked").read_text() == "sbatch\n"


@pytest.mark.parametrize("answer", ["", "a|b|c|d|e|f|g", "PartitionName=p MaxTime=x Default=YES\nMaxArraySize = ?"])
def test_answers_that_make_no_sense_raise_no_alarm(project, stand_in, answer):
    for name in ("sbatch", "scontrol", "sinfo", "sacctmgr"):
        stand_in(name, f"printf '%s\\n\\xff\\n' '{answer}'")
    assert live(project).problems == []


@contextlib.contextmanager
def a_strict_site():
    """Accounts and QOS limits are enforced, and a job over a partition's limits is queued, as by Slurm's default."""
    conf, undo = LAB / "slurm.conf", contextlib.ExitStack()

    def restart(text):
        conf.write_text(text)
        sh(ROOT / "tests/slurm-lab", "restart-controller", env={**os.environ, "SLURM_LAB": str(LAB)})
        until(lambda: sh("sbatch", "--test-only", "-N3", "--wrap=:", check=False).returncode == 0)

    def add(kind, name, *settings):
        undo.callback(sh, "sacctmgr", "-i", "delete", kind, name, check=False)
        sh("sacctmgr", "-i", "add", kind, name, *settings)

    with undo:
        add("qos", "short", "MaxWall=10", "MaxTRESPerJob=gres/gpu=2", "MaxSubmitJobsPerUser=5")
        add("qos", "strict", "MaxWall=10", "Flags=DenyOnLimit")
        add("qos", "lifted", "Flags=PartitionTimeLimit")
        add("qos", "theirs")
        add("account", "physics", "QOS=normal,short,strict,lifted")
        add("account", "frugal", "MaxTRES=node=1")
        sh("sacctmgr", "-i", "add", "user", "root", "Account=physics,frugal")
        undo.callback(sh, "sacctmgr", "-i", "delete", "user", "root", "Account=physics,frugal", check=False)
        usual = conf.read_text()
        undo.callback(restart, usual)
        more = "AccountingStorageEnforce=limits,qos\nPartitionName=club Nodes=ALL AllowAccounts=frugal\n"
        restart(usual.replace("EnforcePartLimits=ALL", "EnforcePartLimits=NO") + more)
        yield


@pytest.mark.each_slurm
@pytest.mark.cluster
@pytest.mark.disruptive
def test_accounts_qos_and_jobs_that_would_wait_for_ever(project):
    def said(slurm, *overrides):
        problem = only_problem(live(project, f"slurm: {{{slurm}}}", *overrides))
        assert overrides or problem.at.line == 2
        return str(problem)

    def is_left_waiting(reason):
        job = project.sbatch("x.yaml", "launch.script=train.py")
        until(lambda: sh("squeue", "-hj", job, "-o", "%r").stdout.strip() == reason)
        sh("scancel", job)
        until(lambda: "CANCELLED" in sh("sacct", "-nXj", job, "-o", "State").stdout)
        return True

    with a_strict_site():
        assert live(project, "slurm: {account: physics, qos: short, time: 10}", "launch.num_gpus=2").problems == []
        assert "Your accounts there are frugal, physics, root." in said("account: chemistry")
        assert "`club` does not take the account `physics`" in said("account: physics, partition: club")
        assert "It can use lifted, normal, short, strict." in said("account: physics, qos: theirs")
        assert "the QOS `strict` allows 00:10:00" in said("account: physics, qos: strict, time: 11")
        assert "`short` allows 2 GPUs" in said("account: physics, qos: short, time: 5", "launch.num_gpus=3")
        assert "the account `frugal` allows 1 node" in said("account: frugal", "launch.num_nodes=2")

        assert "would queue the job, but never start it" in said("account: physics, qos: short, time: 11")
        assert is_left_waiting("QOSMaxWallDurationPerJobLimit")
        assert "It would fit in k100ai, scavenge." in said("time: 3d")
        assert is_left_waiting("PartitionTimeLimit")
        assert live(project, "slurm: {account: physics, qos: lifted, time: 3d}").problems == []

        sweep = "launch: {sweep: {grid: {n: [1, 2, 3, 4, 5, 6]}}}\nslurm: {account: physics, qos: short, time: 5}\nn: 0"
        problem = only_problem(live(project, sweep), "warning")
        assert (problem.code, problem.message) == (
            "live-queue",
            "this makes 6 jobs, but the QOS `short` lets you queue 5",
        )


@pytest.mark.each_slurm
@pytest.mark.cluster
@pytest.mark.disruptive
def test_nodes_that_are_out_of_service_do_not_stop_a_job_that_slurm_would_queue(project):
    sh("scontrol", "update", "node=node3", "state=drain", "reason=test")
    try:
        assert only_problem(live(project, "launch: {num_nodes: 3}"), "warning").code == "live-unavailable"
        sh("scancel", project.sbatch("x.yaml", "launch.script=train.py"))
        assert only_problem(live(project, "launch: {num_nodes: 4}")).code == "live-limit"
    finally:
        sh("scontrol", "update", "node=node3", "state=undrain")
