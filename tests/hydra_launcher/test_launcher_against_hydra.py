"""The launcher is held to Hydra's own: the same configs, `hydra.*` values, folders and callbacks.

EXPCOMPILE_TEST_SWEEPS sets the number of generated sweeps.
"""

import json
import os
import random
import shutil
import sys

import pytest
from project import sh, until

pytestmark = pytest.mark.hydra

LOCAL = ["hydra.launcher.cluster=local", "hydra.launcher.launch.local.constrain_total=false"]
CONFIG = """
defaults: [{model: small}, _self_]
lr: 0
seed: 1
started: ${now:%H%M%S%f}
token: "${token:}"
place: ${hydra:sweep.dir} ${hydra:runtime.output_dir} ${hydra:job.id} ${hydra:mode}
hydra:
  sweep: {dir: out}
  callbacks: {witness: {_target_: __main__.Witness}}
"""
AXES = ["model=small,big", "model=glob(*)", "lr=range(1,3)", "lr=1e-3,-1", "+note='a=b, it\\'s \\${x}',${lr}"]
AXES += ["+sizes=[1,2],[]", "+where={a:1},null", "+empty='',é"]
OTHERS = ["~seed", "++extra=010", "hydra.job.chdir=true", "+hydra.job.env_set.SET=${lr}", "hydra.output_subdir=null"]
OTHERS += ["hydra.sweep.dir=out/${model.name}", "hydra.sweep.dir=out/${started}", "hydra/job_logging=disabled"]
OTHERS += ["hydra.sweep.subdir=${hydra.job.num}_${model.name}", "hydra.job.config.override_dirname.item_sep=_"]


@pytest.fixture
def multirun(project, monkeypatch):
    project.add_recorder("app.py", "hydra_witness.py")
    project.write("conf/config.yaml", CONFIG)
    project.write("conf/model/small.yaml", "name: small")
    project.write("conf/model/big.yaml", "name: big")
    events = project.path / "events.jsonl"
    monkeypatch.setenv("EVENTS", str(events))

    def multirun(*words):
        """Whether it failed, the events with each job's together, and the files that it wrote."""
        shutil.rmtree(project.path / "out", ignore_errors=True)
        events.write_text("")
        done = sh(sys.executable, "app.py", *words, check=False)
        text = events.read_text()
        files = "\n".join(sorted(str(path.relative_to(project.path)) for path in project.path.glob("out/**/*")))
        assert text, done.stderr
        for stamp in json.loads(text.partition("\n")[0])["started"]:  # which the jobs must share
            text, files = text.replace(stamp, "STAMP"), files.replace(stamp, "STAMP")
        found = list(map(json.loads, text.splitlines()))
        end = len(found) - ("job" not in found[-1])
        found[1:end] = sorted(found[1:end], key=lambda event: event.get("job", -1))
        return bool(done.returncode), list(map(without_launcher, found)), files.split("\n")

    return multirun


def without_launcher(event):
    if own := event.get("hydra"):
        del own["launcher"], own["runtime"]["choices"]["hydra/launcher"]
        own["overrides"]["hydra"] = [word for word in own["overrides"]["hydra"] if "launcher" not in word]
        for source in own["runtime"]["config_sources"]:  # a job reads the copy of the code
            source["path"] = os.path.basename(source["path"])
    return event


def compare(multirun, flags, words, where=LOCAL):
    theirs = multirun(*flags, *words)
    assert [event["event"] for event in theirs[1]].count("job") == 2
    assert multirun(*flags, *words, "hydra/launcher=expcompile", *where) == theirs, words


def test_a_folder_for_each_job_an_abbreviated_flag_and_an_app_that_adds_an_override(multirun):
    compare(multirun, ["--multi", "--more"], ["model=small,big", "hydra.sweep.dir=out/${model.name}"])


@pytest.mark.cluster
def test_on_slurm_the_sweep_ends_after_its_jobs(multirun):
    compare(multirun, ["-m"], ["lr=1,2", "hydra.sweep.dir=out/${started}"], where=[])


@pytest.mark.parametrize("seed", range(int(os.environ.get("EXPCOMPILE_TEST_SWEEPS", "2"))))
@pytest.mark.slow
def test_generated_sweeps(multirun, seed):
    choose = random.Random(seed)
    words = {word.partition("=")[0]: word for word in (choose.choice(AXES), *choose.sample(OTHERS, 4))}
    flags = choose.choice([["-m"], ["--multirun", "-cn", "config"], ["hydra.mode=MULTIRUN"]])
    compare(multirun, flags, list(words.values()))


def test_a_callback_that_follows_the_jobs_cannot_be_run_before_them(project, multirun):
    done = sh(sys.executable, "app.py", "-m", "hydra/launcher=expcompile", "hydra.launcher.wait=false", check=False)
    assert (done.returncode, "Witness.on_multirun_end" in done.stderr, project.runs()) == (2, True, [])


@pytest.mark.cluster
def test_a_queued_job_runs_what_was_submitted_and_reads_its_secret_itself(
    project, multirun, monkeypatch, tmp_path_factory
):
    monkeypatch.setenv("HF_TOKEN", "hf_Abcdefghijklmnop1234")
    project.add_recorder("app.py", "hydra_recorder.py")
    project.write("conf/config.yaml", "defaults: [{model: small}, _self_]\nkey: ${oc.env:HF_TOKEN}")
    elsewhere = project.write(tmp_path_factory.mktemp("configs") / "data/all.yaml", "size: 1")
    words = ["+hydra.launcher.env.vars.DIRECT=${oc.env:HF_TOKEN}", "+hydra.launcher.env.vars.BY_KEY=${key}"]
    words += ["hydra/launcher=expcompile", "+hydra.launcher.slurm.hold=true", "+data=all"]
    sh(sys.executable, "app.py", "-m", "--config-dir", elsewhere.parents[1], *words)
    project.write("conf/model/small.yaml", "name: edited")
    elsewhere.write_text("size: 2")
    project.write("app.py", "raise SystemExit('edited')")
    sh("scontrol", "release", project.status()["job"])
    assert until(lambda: (state := project.status()["state"]) in ("COMPLETED", "FAILED") and state) == "COMPLETED"
    (call,) = project.calls()
    assert (call["config"]["model"], call["config"]["data"]) == ({"name": "small"}, {"size": 1})
    assert call["env"]["DIRECT"] == call["env"]["BY_KEY"] == "hf_Abcdefghijklmnop1234"
    assert sh("grep", "-rl", "hf_Abcdef", "outputs", "multirun", check=False).stdout == ""
