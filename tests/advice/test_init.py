"""A starter must run the project that it was written for."""

import re
import sys

import pytest
import yaml
from project import DEMOS, sh

import expcompile
from expcompile.advice.check import check

ARGPARSE = """
import argparse, json
parser = argparse.ArgumentParser()
{}
json.dump(vars(parser.parse_args()), open("got.json", "w"))
"""


@pytest.fixture(autouse=True)
def no_environment(monkeypatch):
    for name in ("CONDA_DEFAULT_ENV", "VIRTUAL_ENV", "LOADEDMODULES"):
        monkeypatch.delenv(name, raising=False)


def started(project, *words):
    return yaml.safe_load(project.quick("init", "-", *words).stdout)


def got(project):
    project.cli("run", "experiment.yaml")
    return yaml.safe_load((project.path / "got.json").read_text())


def test_an_argparse_program_gets_flags_and_its_required_ones_are_asked_for(project):
    options = """
parser.add_argument("data")
parser.add_argument("--name", required=True)
parser.add_argument("-c", "--count", type=int, default=3)
parser.add_argument("--fast", action="store_true")"""
    project.write("train.py", ARGPARSE.format(options))
    assert project.quick("init").stdout == "experiment.yaml\n"
    assert [problem.code for problem in check("experiment.yaml")] == ["placeholder"] * 2
    text = (project.path / "experiment.yaml").read_text()
    assert len(text.splitlines()) < 25
    project.write("experiment.yaml", text.replace('"???"', "x").replace("# count: 3", "count: 4"))
    assert got(project) == {"data": "x", "name": "x", "count": 4, "fast": False}


def test_a_program_with_a_config_option_gets_a_file(project):
    project.write("train.py", ARGPARSE.format('parser.add_argument("--config", required=True)'))
    project.quick("init")
    assert got(project)["config"].endswith("hydra_config.yaml")


def test_a_file_with_relative_imports_is_run_as_a_module(project):
    (project.path / "train.py").unlink()
    project.write("pkg/__init__.py", "")
    project.write("pkg/model.py", "")
    project.write("pkg/evaluate.py", "if __name__ == '__main__': 1/0")
    project.write("pkg/train.py", "from . import model\n" + ARGPARSE.format(""))
    project.quick("init")
    assert got(project) == {}


def test_a_hydra_apps_hints_are_valid_once_uncommented(project):
    (project.path / "train.py").unlink()
    project.add_recorder("src/main.py", "hydra_recorder.py")
    project.write(
        "src/conf/config.yaml", "defaults:\n  - model: small\n  - debug: null\n  - _self_\nlr: 1e-3  # rate\nname: x\n"
    )
    project.write("src/conf/debug/quick.yaml", "steps: 1\n")
    project.write("src/conf/model/small.yaml", "width: 1\n")
    project.write("src/conf/model/big.yaml", "width: 2\n")
    project.quick("init", "experiments/first.yaml")
    assert check("experiments/first.yaml") == []
    head, hints = (project.path / "experiments/first.yaml").read_text().split("`config`.\n")
    assert "- debug: null  # quick" in hints
    hints = re.sub(r"(?m)^# ", "", hints).replace("model: small", "model: big")
    project.write("experiments/first.yaml", f"{head}\n{hints}")
    composed = yaml.safe_load(expcompile.load("experiments/first.yaml").hydra_config(compose=True, resolve=True))
    assert (composed["model"], float(composed["lr"])) == ({"width": 2}, 1e-3)


def test_the_environment_is_the_one_in_use_or_else_one_that_exists(project, monkeypatch):
    project.write("environment.yml", "name: own_of_this_test\ndependencies: [pytorch]")
    assert ("env" in started(project), started(project)["launch"]["num_gpus"]) == (False, 1)
    project.write("environments/own_of_this_test/conda-meta/history", "")
    monkeypatch.setenv("CONDA_ENVS_PATH", str(project.path / "environments"))
    assert started(project)["env"] == {"conda_env": "own_of_this_test"}
    project.write(".venv/pyvenv.cfg", "")
    assert started(project)["env"] == {"venv": ".venv"}
    monkeypatch.setenv("LOADEDMODULES", "gcc/12:cuda/12.4")
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "active")
    assert started(project)["env"] == {"conda_env": "active", "modules": ["gcc/12", "cuda/12.4"]}
    project.write("uv.lock", "")
    project.write("pyproject.toml", "")
    assert "prefix" not in started(project)["launch"]
    assert started(project)["env"] == {"uv": True, "modules": ["gcc/12", "cuda/12.4"]}


def test_an_active_venv_runs_the_program_though_a_conda_environment_is_declared(project, monkeypatch):
    sh(sys.executable, "-m", "venv", "--without-pip", "tools/python")
    monkeypatch.setenv("VIRTUAL_ENV", str(project.path / "tools/python"))
    project.write("environment.yaml", "name: never_made")
    project.write("train.py", "import json, sys; json.dump(sys.prefix, open('got.json', 'w'))")
    project.quick("init")
    assert got(project) == str(project.path / "tools/python")


def test_an_environment_that_cannot_be_activated_is_not_met_with_retry(project):
    project.write("e.yaml", "launch: {num_gpus: 0}\nenv: {conda_env: never_made}")
    advice = project.cli("run", "e.yaml", code=1).stderr
    assert "correct `env`" in advice
    assert "expcompile retry" not in advice


def test_what_the_site_requires_and_a_missing_program_are_placeholders(project, monkeypatch):
    (project.path / "train.py").unlink()
    monkeypatch.setenv("EXPCOMPILE_SITE", str(project.write("site.yaml", "required: [account]")))
    project.quick("init")
    assert [p.message for p in check("experiment.yaml") if p.code == "placeholder"] == [
        "`launch.script` is not filled in",
        "`slurm.account` is not filled in",
    ]


def test_awkward_names_stay_text(project):
    script = project.write("a b/${x} #1: ü.py", "")
    project.quick("init", "3.10.yaml", "--script", script)
    assert check("3.10.yaml") == []
    assert expcompile.load("3.10.yaml").name == "3.10"


def test_no_file_is_replaced_without_force(project):
    mine = project.write("experiment.yaml", "mine")
    assert "--force" in project.quick("init", code=2).stderr
    project.write("programs/fit_line.py", "mine")
    project.quick("init", "--demo", "single", code=2)
    assert (mine.read_text(), (project.path / "single.yaml").exists()) == ("mine", False)
    project.quick("init", "--force")
    assert check("experiment.yaml") == []


@pytest.mark.parametrize("demo", sorted(path.stem for path in DEMOS.glob("*.yaml")))
def test_a_demo_is_copied_with_all_that_it_needs(project, demo):
    assert f"\n{demo} " in "\n" + project.quick("init", "--list").stdout
    project.quick("init", "--demo", demo, "copy")
    assert [str(p) for p in check(f"copy/{demo}.yaml") if "torchrun" not in p.message] == []


def test_a_wrong_demo_gets_a_near_match(project):
    assert "`sweep`" in project.quick("init", "--demo", "swep", code=2).stderr
