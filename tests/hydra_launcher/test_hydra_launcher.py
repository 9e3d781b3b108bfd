"""`hydra/launcher=expcompile`, with apps that know nothing of it."""

import json
import sys

import pytest
from project import sh, until

import expcompile
from expcompile.settings.meta_keys import Env, Launch, Local, Sweep
from hydra_plugins.expcompile_launcher import DECLARED

pytestmark = pytest.mark.hydra

LOCAL = ["hydra.launcher.cluster=local", "hydra.launcher.launch.local.constrain_total=false"]
# Asks for two batches, and writes down what came back.
SWEEPER = """
import json
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper

class Greedy(Sweeper):
    def setup(self, *, hydra_context, task_function, config):
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments):
        first = self.launcher.launch([["lr=1"], ["lr=1"], ["lr=-1", "+more=1"]], initial_job_idx=0)
        second = self.launcher.launch([[f"lr={first[0].return_value}"]], initial_job_idx=3)
        json.dump([[r.status.name, str(r._return_value), r.overrides] for r in (*first, *second)], open("got", "w"))

ConfigStore.instance().store(group="hydra/sweeper", name="greedy", node={"_target_": "hydra_plugins.greedy.Greedy"})
"""
OBJECTIVE = """
import hydra

@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(config):
    assert config.lr > 0, "a negative rate"
    return config.lr * 10

main()
"""


@pytest.fixture
def app(project):
    project.add_recorder("app.py", "hydra_recorder.py")
    project.write("conf/config.yaml", "defaults: [{model: small}, _self_]\nlr: 0\ntag: ${twice:${lr}}\n")
    project.write("conf/model/small.yaml", "width: 1")
    project.write("conf/model/big.yaml", "width: 2")

    def multirun(*words, start=("app.py",), code=0):
        done = sh(sys.executable, *start, "-m", "hydra/launcher=expcompile", *words, check=False)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    return multirun


def test_the_declared_keys_are_meta_keys():
    for section, record in {"launch": Launch, "launch.sweep": Sweep, "launch.local": Local, "env": Env}.items():
        assert set(DECLARED[section].split()) <= set(record.fields)


def test_other_apps_do_not_pay_for_the_plug_in():
    code = "import sys, hydra.core.plugins as p; print(*p.Plugins.instance().class_name_to_class, *sys.modules)"
    loaded = sh(sys.executable, "-c", code).stdout.split()
    assert "hydra_plugins.expcompile_launcher.ExpcompileLauncher" in loaded
    assert not [name for name in loaded if name.startswith(("expcompile", "jinja2"))]


def test_jobs_get_the_configs_and_folders_that_hydra_s_own_launcher_gives(project, app):
    words = ["model=glob(*)", "lr=1e-3", "+note='a=b, it\\'s \\${x}'", "+copy=${lr}", "hydra.sweep.dir=out/it"]
    sh(sys.executable, "app.py", "-m", *words)
    theirs = project.calls()
    app(*words, *LOCAL, "+hydra.launcher.env.vars.MINE=yes")
    ours = sorted(project.calls()[2:], key=lambda call: call["output_dir"])
    assert [(c["config"], c["output_dir"]) for c in ours] == [(c["config"], c["output_dir"]) for c in theirs]
    assert {call["env"]["MINE"] for call in ours} == {"yes"}
    status = project.status()
    assert (status["name"], status["counts"]) == ("app", {"COMPLETED": 2})
    assert status["units"][0]["label"].startswith("#0 model=big lr=0.001")


@pytest.mark.slow
def test_a_module_keeps_its_flags_and_may_choose_the_launcher_in_its_config(project, app):
    settings = {"cluster": "local", "name": "mine", "launch": {"local": {"constrain_total": False}}}
    hydra = {"mode": "MULTIRUN", "launcher": {**settings, "env": {"vars": {"WHERE": "\\${HOME}/x"}}}}
    config = {"defaults": [{"override hydra/launcher": "expcompile"}, "_self_"], "other": 0, "hydra": hydra}
    project.write("conf/other.yaml", json.dumps(config))
    sh(sys.executable, "-m", "app", "--config-name", "other", "other=1,2")
    assert sorted(call["config"]["other"] for call in project.calls()) == [1, 2]
    assert all(call["env"]["WHERE"] == call["env"]["HOME"] + "/x" for call in project.calls())
    assert project.status()["name"] == "mine"


@pytest.mark.slow
@pytest.mark.parametrize("where", [LOCAL, pytest.param([], marks=pytest.mark.cluster)], ids=["local", "slurm"])
def test_a_sweeper_gets_results_and_failures(project, app, where):
    project.write("hydra_plugins/greedy.py", SWEEPER)
    project.write("objective.py", OBJECTIVE)
    app("hydra/sweeper=greedy", *where, start=["objective.py"])
    first, twin, failed, last = json.loads((project.path / "got").read_text())
    assert first == twin == ["COMPLETED", "10", ["lr=1"]]
    assert failed[0] == "FAILED" and "a negative rate" in failed[1]
    assert last == ["COMPLETED", "100", ["lr=10"]]


@pytest.mark.cluster
def test_on_slurm_it_returns_once_the_jobs_are_queued(project, app):
    resources = ["hydra.launcher.slurm.time=0:07:00", "hydra.launcher.launch.sweep.pack=2"]
    app("lr=1,2", *resources, "+hydra.launcher.slurm.hold=true")
    job = project.status()["job"]
    assert sh("squeue", "-hj", job, "-o", "%T %l").stdout.split() == ["PENDING", "7:00"]
    sh("scontrol", "release", job)
    until(lambda: project.status()["state"] == "COMPLETED")
    assert sorted(call["config"]["tag"] for call in project.calls()) == [2, 4]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["+hydra.launcher.launch.num_gpu=1"], "Did you mean `num_gpus`?"),
        (["+hydra.launcher.partition=a"], "unknown key `hydra.launcher.partition`"),
        (["+hydra.launcher.launch.script=x.py"], "cannot be set"),
        (["+site=unquoted"], "unquoted 12:00:00"),
    ],
)
def test_a_bad_setting_starts_nothing(project, app, words, said):
    project.write("conf/site/unquoted.yaml", "# @package _global_\nhydra: {launcher: {slurm: {time: 12:00:00}}}")
    done = app("lr=1,2", *LOCAL, *words, code=2)
    assert said in done.stderr and "Traceback" not in done.stderr
    assert not project.runs()


def test_a_retry_goes_on_and_a_clean_start_or_rerun_gets_new_folders(project, app, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", secret := "hf_Abcdefghijklmnop1234")
    monkeypatch.setenv("EXPCOMPILE_SKIP_CHECKS", "dry-start")
    monkeypatch.setenv("THEN", "open(os.environ['EXPCOMPILE_UNIT_DIR'] + '/step=1.ckpt', 'w').write('1'); config.ckpt")
    resume = '+hydra.launcher.launch.resume={find:"*.ckpt",override:"+ckpt={}"}'
    app(*LOCAL, "lr=1", f"+token={secret}", "hydra.sweep.dir=out/${now:%M%S%f}", resume, code=1)
    monkeypatch.delenv("THEN")
    assert (run := expcompile.find_run()).retry() and run.wait().state == "COMPLETED"
    assert project.calls()[-1]["config"]["ckpt"] == f"{run.tasks()[0].folder}/step=1.ckpt"
    assert sh("grep", "-rl", "--exclude=multirun.yaml", secret, run.folder, "out", check=False).stdout == ""
    assert "would not reach the app" in project.quick("run", "--resume", "app", "+lr=2", code=2).stderr
    project.write("conf/model/small.yaml", "width: 5")
    assert "small.yaml has changed" in project.quick("run", "--resume", "app", code=2).stderr
    project.cli("run", "--resume", "app", "--force")
    assert "already finished" in project.cli("run", "--resume", "app").stderr
    project.cli("rerun", "app")
    assert [task["label"] for task in project.status()["units"]] == ["#0 lr=1 +token=${oc.env:HF_TOKEN}"]
    calls = project.calls()
    assert [(call["config"]["model"]["width"], call["config"]["token"]) for call in calls] == [
        (width, secret) for width in (1, 1, 5, 5)
    ]
    assert len({call["output_dir"] for call in calls}) == 3
