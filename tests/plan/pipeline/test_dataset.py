"""dataset.yaml, the four-stage example, and the demo, in each way that a pipeline runs."""

import json
import re
import shutil

import pytest
from project import sh

import expcompile

WORKERS = [f"build{n}" for n in range(8)]
# The lab's nodes have four GPUs, so there two workers share each.
SHARED_GPUS = "launch.stages.build.gpu_ids=0,1,2,3,0,1,2,3"


def test_the_example_runs_as_it_is_written(project, dataset):
    shown = project.cli("run", "dataset.yaml").stderr
    calls = dataset()

    order = list(calls)
    assert (order[0], sorted(order[1:9]), order[9:]) == ("prepare", WORKERS, ["merge", "validate"])
    assert calls["prepare"]["argv"] == ["--output_root", "data/v4", "--num_prompts", "1000"]
    assert calls["merge"]["argv"] == calls["validate"]["argv"] == ["--dataset_root", "data/v4"]
    assert "CUDA_VISIBLE_DEVICES" not in calls["merge"]["env"]
    for n in range(8):
        call, log = calls[f"build{n}"], project.path / f"data/v4/logs/worker_{n}.log"
        assert " ".join(call["argv"]) == f"--dataset_root data/v4 --worker_id {n} --num_workers 8 --blocks 0 1 28 29"
        assert call["env"]["CUDA_VISIBLE_DEVICES"] == str(n)
        assert f"worker {n}: GPU {n}, PID {call['pid']}, log {log}\n" in shown
        assert log.read_text() == f"building shard {n}\n"
    assert shown.index("root = data/v4") < shown.index("8 workers, GPUs 0 1 2 3 4 5 6 7") < shown.index("[1/4] prepare")
    assert sorted(re.findall(r"worker \d: finished \((\d) of 8", shown))[-1] == "8"


def test_the_environment_and_overrides_set_the_parameters(project, dataset, monkeypatch):
    for name, value in {"NUM_WORKERS": "2", "GPU_IDS": "6,3", "PREPARE": "false", "DATASET_ROOT": "my data"}.items():
        monkeypatch.setenv(name, value)
    project.write("my data/cases.jsonl", "{}")
    project.cli("run", "dataset.yaml", "deep_check=true")
    calls = dataset()

    assert sorted(calls) == ["build0", "build1", "merge", "validate"]
    assert [calls[f"build{n}"]["env"]["CUDA_VISIBLE_DEVICES"] for n in (0, 1)] == ["6", "3"]
    assert calls["build1"]["argv"][-1] == "--deep_check"
    assert calls["validate"]["argv"] == ["--dataset_root", "my data", "--require_metrics", "1"]


def test_failed_workers_are_named_and_retry_runs_only_those(project, dataset, anywhere):
    project.write("failing", "2 5")
    shown = anywhere.run("dataset.yaml", SHARED_GPUS, succeeds=False)

    assert sorted(dataset()) == [*WORKERS, "prepare"]
    for n in (2, 5):
        assert re.search(
            rf"(?i)worker {n} failed; the end of its log, \S+worker_{n}\S+:\n(    .*\n)*    shard {n} is", shown
        )
    project.until_state("FAILED")
    states = anywhere.states()
    assert [label for label, state in states.items() if state == "FAILED"] == ["build worker 2", "build worker 5"]
    assert states["merge"] == states["validate"] == "CANCELLED"
    assert project.quick("status").stdout.count("shard 5 is corrupt") == 1
    if anywhere.way != "local":
        assert str(project.path) not in sh("squeue", "-ho", "%Z").stdout.split()

    (project.path / "failing").unlink()
    project.cli("retry", "--wait")
    assert sorted(dataset()) == ["build2", "build5", "merge", "validate"]
    assert set(anywhere.states().values()) == {"COMPLETED"}
    log = project.cli("logs", "--stage", "build", "--worker", "5").stdout
    assert "building shard 5" in log and "corrupt" not in log
    assert (project.path / "data/v4/logs/worker_5.log").read_text() == log
    assert "corrupt" in (project.runs()[0] / "stages/build/worker_5/attempts/1/log.out").read_text()


def test_the_demo_merges_the_same_rows_everywhere(project, anywhere):
    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    anywhere.run(project.copy_demos() / "pipeline.yaml", "deep_check=1")
    merged = (project.path / "outputs/dataset/merged.jsonl").read_text()
    assert merged == "".join(json.dumps({"n": n, "steps": steps(n)}) + "\n" for n in range(1, 1001))
    assert "1000 rows are valid" in project.cli("logs", "--stage", "validate").stdout


def test_a_dry_run_creates_nothing_and_its_lines_can_be_pasted(project, dataset, monkeypatch):
    for name, value in {"DATASET_ROOT": "it's $here; #1", "NUM_WORKERS": "2", "GPU_IDS": "6,3"}.items():
        monkeypatch.setenv(name, value)
    before = set(project.path.rglob("*"))
    words = ("dataset.yaml", "launch.stages.build.env.vars.SHARD=s${worker:id}", "launch.stages.merge.workdir=scripts")
    listed = project.quick("run", "--dry-run", *words).stdout
    assert set(project.path.rglob("*")) == before

    def seen(calls):
        names = ("CUDA_VISIBLE_DEVICES", "SHARD", "OMP_NUM_THREADS")
        return sorted((call["argv"], call["cwd"], [call["env"].get(name, "") for name in names]) for call in calls)

    project.cli("run", *words)
    real = dataset()
    sh("bash", "-ec", listed)
    assert seen(project.calls()) == seen(real.values())
    assert real["build1"]["env"]["SHARD"] == "s1"


def test_preflight_asks_for_the_inputs_and_the_interpreter_only(project, dataset):
    project.quick("preflight", "dataset.yaml", "launch.preflight=[data/v4/cases.jsonl, data/v4, 'data/v4/*.jsonl']")
    assert "no-python" in project.quick("preflight", "dataset.yaml", "launch.python=no-python", code=3).stderr
    skipping = ("dataset.yaml", "launch.preflight=[data/v4/cases.jsonl]")
    assert "cases.jsonl" in project.quick("preflight", *skipping, "--from", "build", code=3).stderr
    assert "cases.jsonl" in project.quick("preflight", *skipping, "prepare=0", code=3).stderr

    project.write("run.sh", project.quick("script", "dataset.yaml").stdout.encode())
    shutil.rmtree(project.path / "checkpoints")
    (project.path / "scripts/validate.py").unlink()
    done = sh("bash", "run.sh", check=False)
    assert (done.returncode, done.stderr.count("missing path"), done.stderr.count("missing program")) == (3, 1, 1)
    assert not dataset()


def test_needs_is_checked_once_before_the_workers(project, dataset):
    shown = project.cli("run", "dataset.yaml", "prepare=0", code=3).stderr
    assert shown.count(f"missing path {project.path}/data/v4/cases.jsonl") == 1
    assert "worker 0" not in shown and not dataset()
    assert "missing path" in project.cli("logs", "--stage", "build").stdout


@pytest.mark.parametrize("cluster", ["local", pytest.param("slurm", marks=pytest.mark.cluster)])
def test_the_python_api_gives_one_job_for_the_pipeline(project, dataset, cluster):
    project.write("failing", "1")
    overrides = ["launch.stages.build.workers=2", "launch.stages.build.gpu_ids=[0,1]"]
    job = expcompile.load("dataset.yaml", overrides).submit(cluster)
    with pytest.raises(expcompile.ExpcompileError, match="shard 1 is corrupt"):
        job.result()
    assert job.state == "FAILED"

    job = expcompile.load("dataset.yaml", overrides, only_stage="merge").submit(cluster)
    assert (job.result(), job.state, list(dataset())[-1]) == (0, "COMPLETED", "merge")
