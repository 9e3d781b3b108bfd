"""What a stage inherits and overrides, what the pipeline asks of Slurm, and what is refused."""

import re

import pytest
from project import sh, until

import expcompile
from expcompile.plan.planner import slurm_job_scripts
from expcompile.script.scripts import saved_files


def pipeline(*stages, launch=None, **sections):
    named = [{"name": "abcd"[index], **stage} for index, stage in enumerate(stages)]
    return expcompile.load({"launch": {"stages": named, **(launch or {})}, **sections})


def requests(experiment, chained):
    return [part.directives for part in slurm_job_scripts(experiment.plan, chained)]


def test_a_stage_inherits_and_overrides_without_touching_the_next(project, anywhere):
    project.write("inputs.txt", "")
    project.write("sub/keep", "")
    project.write(
        "job.yaml",
        """
        launch:
          num_gpus: 0
          args: {shared: 1}
          preflight: [inputs.txt, {path: elsewhere.pt, when: never}]
          stages:
            - name: own
              workdir: sub
              creates: made
              omp_num_threads: 3
              args: {after: "${launch.stages.1.name}"}
              env: {vars: {A: own, THEN: "open('made', 'w')"}, setup: [export C=own]}
            - {name: plain}
            - {name: configured, config_style: file, args: []}
        env: {vars: {A: file, B: file}}
        checkpoint_location: elsewhere.pt
        """,
    )
    anywhere.run("job.yaml")
    own, plain, configured = project.calls()

    def seen(call):
        return [call["argv"], call["cwd"], *map(call["env"].get, ("A", "B", "C", "OMP_NUM_THREADS"))]

    assert seen(own) == [["--after", "plain"], f"{project.path}/sub", "own", "file", "own", "3"]
    assert seen(plain) == [["--shared", "1"], str(project.path), "file", "file", None, "1"]
    assert configured["config"] == {"checkpoint_location": "elsewhere.pt"}


def test_a_program_that_an_earlier_stage_creates_is_checked_in_its_turn(project):
    copy = {"command": ["cp", "train.py", "made.py"], "creates": "made.py"}
    assert pipeline(copy, {"script": "made.py"}).submit("local").result() == 0
    assert project.calls()[0]["program"].endswith("made.py")


@pytest.mark.cluster
@pytest.mark.slow
@pytest.mark.parametrize("way", ["one_script", "chained"])
def test_one_stage_can_be_a_multi_node_torchrun(project, runner, need, way):
    need("torch")
    project.write("rank.py", "import os\nprint(*map(os.getenv, ('SLURMD_NODENAME', 'WORLD_SIZE', 'NCCL_DEBUG')))")
    project.write(
        "job.yaml",
        """
        launch:
          num_gpus: 0
          stages:
            - {name: before}
            - name: train
              script: rank.py
              num_nodes: 2
              nccl: {debug: WARN}
            - {name: after, workers: 2}
        """,
    )
    runner(way).run("job.yaml")
    logs = [project.cli("logs", "--stage", "train", "--rank", rank).stdout for rank in (0, 1)]
    assert len({re.search(r"node\d", log)[0] for log in logs}) == 2
    assert all(" 2 WARN" in log for log in logs) and len(project.calls()) == 3
    assert not any({"RANK", "NCCL_DEBUG", "MASTER_ADDR"} & call["env"].keys() for call in project.calls())


@pytest.mark.cluster
def test_a_worker_of_a_chained_pipeline_requeues_by_itself(project):
    project.write(
        "shard.py",
        """
        import os, signal, sys
        open("starts", "a").write(sys.argv[1])
        if sys.argv[1] == "1" and "SLURM_RESTART_COUNT" not in os.environ:
            signal.signal(signal.SIGUSR1, lambda *_: sys.exit(0))
            open("waiting", "w").close()
            signal.pause()
        """,
    )
    stages = [{"script": "shard.py", "workers": 2, "args": ["${worker:id}"]}, {"script": "shard.py", "args": ["m"]}]
    job = pipeline(*stages, launch={"num_gpus": 0, "requeue": True}).submit("slurm")
    until((project.path / "waiting").exists)
    task = project.status()["units"][1]["job"]
    sh("scancel", "--batch", "--signal=USR1", task)
    assert job.result() == 0
    starts = (project.path / "starts").read_text()
    assert (sorted(starts), starts[-2:]) == (list("011m"), "1m")


def test_one_allocation_is_large_enough_for_each_stage(project):
    experiment = pipeline(
        {"num_gpus": 0, "slurm": {"mem": "100G", "time": "2h"}},
        {"workers": 6, "max_parallel": 3, "slurm": {"cpus_per_task": 4, "mem": "10G", "time": "1h"}},
        {"num_nodes": 2, "num_gpus": 2, "launcher": "srun"},
        slurm={"time": "1h"},
    )
    (request,) = requests(experiment, chained=False)
    options = ("nodes", "ntasks-per-node", "cpus-per-task", "gres", "mem", "time")
    assert [request[option] for option in options] == ["2", "2", "6", "gpu:3", "102400M", "04:00:00"]


@pytest.mark.parametrize(
    ("given", "cpu_stage", "worker"),
    [
        ({}, {}, {"gres": "gpu:1"}),
        ({"gres": "gpu:a100:4,nvme:1"}, {"gres": "nvme:1"}, {"gres": "gpu:a100:1,nvme:1"}),
        ({"gpus_per_node": "h100:4", "mem_per_gpu": "8G"}, {}, {"gpus-per-node": "h100:1", "mem-per-gpu": "8G"}),
    ],
    ids=str,
)
def test_each_chained_job_asks_only_for_its_own_gpus(project, given, cpu_stage, worker):
    experiment = pipeline({"num_gpus": 0}, {"workers": 4}, {"device": "cpu"}, launch={"num_gpus": 4}, slurm=given)
    found = [{k: v for k, v in r.items() if re.search("gpu|gres", k)} for r in requests(experiment, chained=True)]
    assert found == [cpu_stage, worker, cpu_stage]


def test_a_stage_s_slurm_keys_are_its_job_s_and_one_script_says_what_it_ignores(project):
    project.write(
        "job.yaml",
        """
        launch:
          stages:
            - {name: a, slurm: {partition: debug, mem_per_cpu: 2G}}
            - {name: b}
        slurm: {partition: gpu, mem: 8G}
        """,
    )
    own, inherited = requests(expcompile.load("job.yaml"), chained=True)
    assert (own["job-name"], own["partition"], own["mem-per-cpu"], own.get("mem")) == ("job.a", "debug", "2G", None)
    assert (inherited["partition"], inherited["mem"]) == ("gpu", "8G")
    assert "`slurm.partition` has no effect in one allocation" in project.quick("sbatch", "job.yaml").stderr


def test_workers_share_a_site_s_default_cpus(project):
    (request,) = requests(pipeline({"workers": 4}, launch={"site": "dcu"}), chained=True)
    assert (request["gres"], request["cpus-per-task"]) == ("dcu:1", "32")


def test_the_banner_resolves_parameters_but_shows_no_secret(project, monkeypatch):
    for name in ("ROOT", "UNUSED", "HF"):
        monkeypatch.setenv(name, f"/value-of-{name}")
    content = {"data": {"root": "${oc.env:ROOT}", "blocks": [1, 2]}, "other": "${oc.env:UNUSED}", "hf_token": "${HF}"}
    experiment = pipeline({"args": ["${data.root}"]}, {"when": False}, note="two\nlines $(x)", **content)
    banner = sh("bash", "-c", experiment.script()).stderr
    for line in ("data.root = /value-of-ROOT", "data.blocks = [1, 2]", "note = two lines $(x)", "stage b: skipped"):
        assert f"  {line}" in banner
    assert not re.search("value-of-(UNUSED|HF)", banner + experiment.script())


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ("{name: b, worker: 2}", "unknown key `worker` in a stage"),
        ("{name: b, launch: {num_gpus: 2}}", "directly in the stage"),
        ("{name: a}", "`a` cannot name two stages"),
        ("{name: ../b}", "cannot name a stage"),
        ("{script: b.py}", "needs `name`"),
        ("b.py", "a stage must be a mapping"),
        ("{name: b, when: maybe}", "`launch.stages.1.when` must be true, false, 1 or 0, not `maybe`"),
        ("{name: b, args: {x: {when: 2}}}", "must be true, false, 1 or 0, not `2`"),
        ("{name: b, workers: 0}", "must be a whole number from 1"),
        ("{name: b, workers: 10000000}", "to 100,000"),
        ("{name: b, workers: 3, gpu_ids: '0,1'}", "`gpu_ids` lists 2, but 3 `workers` need 3"),
        ("{name: b, workers: 3, gpu_ids: [0], num_gpus: 2, max_parallel: 1}", "is for each worker"),
        ("{name: b, workers: 2, gpu_ids: '0,x'}", "not `x`"),
        ("{name: b, gpu_ids: [0]}", "is for a stage with `workers`"),
        ("{name: b, args: ['${worker:id}']}", "has no value here"),
        ("{name: b, workers: 2, args: ['${worker:rank}']}", "has no value here"),
        ("{name: b, workers: 2, creates: 's${worker:id}'}", "is about the whole stage"),
        ("{name: b, workers: 2, num_nodes: 2}", "a worker cannot use srun or several nodes"),
        ("{name: b, env: {conda: x}}", "unknown key `env.conda`"),
    ],
)
def test_a_bad_stage_is_refused_at_its_line(project, stage, message):
    project.write("job.yaml", f"launch:\n  stages:\n    - name: a\n    - {stage}\n")
    error = project.quick("sbatch", "job.yaml", code=2).stderr
    assert error.startswith("job.yaml:4:") and message in error


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--only", "biuld"], "Did you mean `build`?"),
        (["--only", "build", "--from", "build"], "not both"),
        (["launch.stages.build.when=0"], "no stage is left to run"),
        (["launch.sweep.grid.+a=[1,2]", "launch.sweep.pack=2"], "cannot be packed"),
        (["slurm.array=0-3"], "makes its own `slurm.array`"),
        (["launch.requeue=true"], "cannot have `requeue` in one allocation"),
        (["slurm.gres=gpu:1"], "comes to 2 for the largest stage"),
    ],
    ids=str,
)
def test_what_a_pipeline_cannot_do_is_refused(project, words, message):
    project.write("job.yaml", "launch: {stages: [{name: build, workers: 2}]}")
    assert message in project.quick("sbatch", "job.yaml", *words, code=2).stderr


def test_a_stage_that_is_switched_off_needs_nothing(project):
    experiment = pipeline({"when": "0", "script": "absent.py", "args": ["${oc.env:NOT_SET}"]}, {})
    assert experiment.preflight() == []


@pytest.mark.slow
def test_every_script_is_clean_under_shellcheck(project, dataset, need):
    need(program="shellcheck")
    experiment = expcompile.load("dataset.yaml", ["launch.stages.build.creates=done"])
    plan = experiment.plan
    scripts = [saved_files(plan, part, True, None)[part.script] for part in slurm_job_scripts(plan, chained=True)[:2]]
    for script in (experiment.sbatch(), *scripts):
        sh("shellcheck", "-", input=script)
