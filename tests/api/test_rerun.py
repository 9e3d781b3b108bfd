"""`rerun` and `diff`."""

import json
import shutil

import pytest

PROGRAM = "import sys, lib\nprint('got', lib.VERSION, open(sys.argv[2]).read())\n"


def test_rerun_uses_the_old_config_and_code_and_diff_shows_the_rest(project, monkeypatch):
    packages = project.path.parent / f"{project.path.name}-env/site-packages"
    (packages / "tiny_lib-1.0.dist-info").mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", str(packages))
    project.write("main.py", PROGRAM)
    project.write("lib.py", "VERSION = 'old'\n")
    project.write("base.yaml", "launch: {script: main.py, num_gpus: 0}\nlr: 1\nseed: 1\n")
    project.write("x.yaml", "launch: {extends: base.yaml}\nwidth: 2\n")
    project.cli("run", "x.yaml", "seed=2")
    [first] = project.runs()

    project.write("lib.py", "VERSION = 'new'\n")
    project.write("base.yaml", "launch: {script: main.py, num_gpus: 0}\nslurm: {time: 5}\nlr: 9\nseed: 1\n")
    (packages / "tiny_lib-1.0.dist-info").rename(packages / "tiny_lib-2.0.dist-info")
    found = json.loads(project.quick("diff", first, "x.yaml", "--json").stdout)
    assert found["config"] == ["lr: 1 -> 9", "seed: 2 -> 1"]
    assert len(found["meta"]) == 1 and found["meta"][0].startswith("slurm.time")
    assert "+VERSION = 'new'" in found["code"] and found["packages"] == ["tiny-lib: 1.0 -> 2.0"]

    for name in ("main.py", "base.yaml", "x.yaml"):
        (project.path / name).unlink()
    done = project.cli("rerun", first, "width=3")
    assert "got old lr: 1\nseed: 2\nwidth: 3" in done.stdout and "tiny-lib: 1.0 -> 2.0" in done.stderr
    [second] = {*project.runs()} - {first}
    assert (
        project.quick("diff", first, second).stdout == "config:\n  width: 2 -> 3\npackages:\n  tiny-lib: 1.0 -> 2.0\n"
    )

    shutil.rmtree(project.path / "outputs/.snapshots")
    assert "has lost its copy of the code" in project.quick("rerun", first, code=2).stderr


def test_a_hydra_app_is_composed_from_its_old_groups(project):
    decorator = "@hydra.main(config_path='conf', config_name='config', version_base=None)"
    project.write("app.py", f"import hydra\n{decorator}\ndef main(cfg):\n    print('got', cfg.model)\nmain()\n")
    project.write("conf/config.yaml", "defaults: [{model: small}]")
    project.write("conf/model/small.yaml", "width: 1")
    project.write("conf/model/large.yaml", "width: 2")
    project.write("x.yaml", "launch: {script: app.py, num_gpus: 0}")
    project.cli("run", "x.yaml")
    shutil.rmtree(project.path / "conf/model")
    assert "got {'width': 2}" in project.cli("rerun", "x", "model=large").stdout


@pytest.mark.cluster
def test_submit_says_what_has_already_finished(project):
    project.write("x.yaml", "launch: {command: [echo, '${x}'], num_gpus: 0}\nx: 1")
    assert "already finished" not in project.cli("submit", "x.yaml", "--wait").stderr
    [first] = project.runs()
    assert f"already finished in {first.name}" in project.cli("submit", "x.yaml", "slurm.hold=true").stderr
    assert "already finished" not in project.cli("submit", "x.yaml", "slurm.hold=true", "x=2").stderr


@pytest.mark.parametrize("stages", ["", ", stages: [{name: only}]"], ids=["sweep", "study"])
def test_a_value_takes_the_place_of_all_points_also_of_those_that_a_resume_added(project, stages):
    launch = "command: [echo], args: ['${x}'], num_gpus: 0, local: {constrain_total: false}"
    project.write("x.yaml", f"launch: {{{launch}{stages}}}\nx: 1")
    project.cli("run", "x.yaml", "-m", "x=1,2")
    project.cli("run", "--resume", "x=3")
    project.cli("rerun", "x", "x=9")
    assert "already finished" in project.quick("run", "--resume").stderr
    assert project.status()["counts"] == {"COMPLETED": 1}


def test_diff_hides_a_secret_in_the_code(project):
    project.write("main.py", "api_key = 'Zq8vLm3xTk9pWr5y'\n")
    project.write("x.yaml", "launch: {script: main.py, num_gpus: 0}")
    project.cli("run", "x.yaml")
    project.write("main.py", "api_key = 'Zq8vLm3xTk9pWr5y'\nnew = 1\n")
    shown = project.quick("diff", "x", "x.yaml").stdout
    assert "+new = 1" in shown and "Zq8v" not in shown


def test_a_run_of_one_stage_runs_again(project):
    project.write("x.yaml", "launch: {command: ['true'], num_gpus: 0, stages: [{name: a}, {name: b}, {name: c}]}")
    project.cli("run", "x.yaml", "--only", "b")
    project.cli("rerun", "x")
    assert [unit["label"] for unit in project.status()["units"]] == ["b"]
