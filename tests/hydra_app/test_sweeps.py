"""A sweep's point sees what a job of Hydra's own multirun sees."""

import json
import os

import pytest
from hydra_app.in_process import compiled, load, plain, refusal

pytestmark = pytest.mark.usefixtures("tree")

PARAMS = "# @package _global_\nhydra: {sweeper: {params: {lr: '1,2,3'}}}"
SEEN = ("mode", "num", "id", "dirname", "config")


def seen(jobs):
    return [{key: job[key] for key in SEEN} for job in jobs]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", pytest.param("submit", marks=pytest.mark.cluster)])
def test_points_of_an_app_in_multirun_mode_have_a_folder_each(tree, command):
    tree.add_recorder("app.py", "hydra_recorder.py")
    keys = ("mode", "job.num", "job.id", "job.override_dirname", "sweep.dir", "sweep.subdir")
    config = {"lr": 0, "opt": "", "hydra": {"mode": "MULTIRUN"}, "sees": [f"[${{hydra:{key}}}]" for key in keys]}
    tree.write("conf/config.yaml", json.dumps(config))
    tree.write("x.yaml", "launch: {script: app.py, num_gpus: 0, local: {constrain_total: false}}")
    tree.cli(command, "x.yaml", "-m", "lr=1e-3,2", "opt=adam", *["--wait"] * (command == "submit"))
    [run] = tree.runs()
    for number, (call, lr) in enumerate(
        zip(sorted(tree.calls(), key=lambda c: c["config"]["lr"]), ("0.001", "2"), strict=True)
    ):
        *job, folder, subfolder = (text[1:-1] for text in call["config"]["sees"])
        assert job == ["RunMode.MULTIRUN", str(number), str(number), f"lr={lr},opt=adam"]
        assert (folder, f"{folder}/{subfolder}") == (f"{run}/points", call["output_dir"])
        assert call["output_dir"] == call["env"]["EXPCOMPILE_RUN_DIR"] + "/hydra"
    assert not (tree.path / "multirun").exists()


@pytest.mark.hydra
def test_a_single_run_of_such_an_app_writes_in_its_own_folder(tree):
    [job] = compiled(load("hydra: {mode: MULTIRUN}"))
    assert (job["folder"], job["mode"], job["num"]) == (f"{tree.path}/run/hydra", "MULTIRUN", 0)


@pytest.mark.parametrize("overrides", [["+experiment=params"], ["+experiment=params", "lr=5,6"]])
def test_the_sweepers_params_are_swept(tree, overrides):
    tree.write("conf/experiment/params.yaml", PARAMS)
    assert seen(compiled(load("", *overrides, multirun=True))) == seen(plain("-m", *overrides))


@pytest.mark.hydra
def test_params_with_multirun_mode_need_no_flag():
    experiment = load("hydra: {mode: MULTIRUN, sweeper: {params: {seed: 'range(2)', +more: 5}}}")
    assert list(experiment.points().values()) == ["seed=0 more=5", "seed=1 more=5"]


def test_params_that_only_some_points_would_have_are_refused(tree):
    tree.write("conf/experiment/params.yaml", PARAMS)
    assert "`+experiment=params` brings" in refusal("", "+experiment=quick,params", multirun=True).message


@pytest.mark.hydra
def test_another_sweeper_searches_within_one_job(tree):
    search = "defaults: [{override hydra/sweeper: optuna}]\n"
    search += "hydra: {mode: MULTIRUN, sweeper: {params: {lr: 'interval(0,1)'}}}"
    tree.write("conf/config.yaml", f"lr: 1\n{search}")
    command = load("").command(write=False)
    assert ("hydra.sweep.dir=" in command, "hydra.mode" in command) == (True, False)
    assert refusal("", launch="procs_per_node: 2").code == "unsupported"


@pytest.mark.hydra
def test_the_users_sweep_folder_is_laid_out_as_hydra_does(tree):
    jobs = compiled(load("", "lr=1,2", "hydra.sweep.dir=mine", multirun=True))
    assert [os.path.relpath(job["folder"]) for job in jobs] == ["mine/0", "mine/1"]
    assert "one folder" in refusal("", "lr=1,2", "hydra.run.dir=mine", multirun=True).message


def test_points_share_the_times_that_hydras_jobs_share(tree):
    tree.write("conf/config.yaml", "lr: 0\ntags: [a, 't${now:%f}']\nown: ${now:%S%f}")
    words = ("lr=1,2", "+typed=${now:%f}", "hydra.sweep.dir=out/${now:%f}")
    for jobs in (plain("-m", *words), compiled(load("", *words, multirun=True))):
        first, second = (job["resolve"]() for job in jobs)
        stamp = first["tags"][1][1:]
        assert (second["tags"], second["typed"], second["own"] == first["own"]) == (["a", f"t{stamp}"], stamp, False)
        assert [os.path.relpath(job["folder"]) for job in jobs] == [f"out/{stamp}/0", f"out/{stamp}/1"]


def test_compose_shows_the_first_points_value_within_an_argument():
    experiment = load("", "lr=1,2", launch="args: ['+out=runs/${lr}']", multirun=True)
    assert 'out: "runs/1"' in experiment.hydra_config(compose=True)
    assert [job["config"]["out"] for job in compiled(experiment)] == ["runs/1", "runs/2"]


def test_a_swept_pipeline_does_not_drop_the_sweepers_params(tree):
    tree.write("conf/experiment/params.yaml", PARAMS)
    options = {"launch": "stages: [{name: a}]", "multirun": True}
    assert refusal("", "+experiment=params", **options).fix.endswith(" ++lr=1,2,3")
    assert len(load("", "+experiment=params", "++lr=1,2,3", **options).plan.tasks) == 3
    options = {"launch": "stages: [{name: a}], sweep: {grid: {++seed: [1, 2]}}"}
    assert refusal("", "+experiment=params", **options).fix.endswith(" -m ++lr=1,2,3")
    assert len(load("", "+experiment=params", "++lr=1,2,3", multirun=True, **options).plan.tasks) == 6
    assert len(load("", "+experiment=params", "++lr=2", **options).plan.tasks) == 2
    assert len(load("", "+experiment=params", launch=options["launch"].replace("seed", "lr")).plan.tasks) == 2
