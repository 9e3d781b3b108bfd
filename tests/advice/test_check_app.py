"""`check --app`, on an app whose config only it can compose."""

import json

import pytest

from expcompile.advice.check import check, report

pytestmark = pytest.mark.slow

APP = """
import os
from dataclasses import dataclass

import hydra
from hydra.core.config_store import ConfigStore

print("loading: a [banner")
exec(os.environ.get("ON_IMPORT", ""))


@dataclass
class Config:
    lr: float = 0.1
    data: str = "???"
    label: str = ""


ConfigStore.instance().store("config", Config)


@hydra.main(version_base="1.3", config_path=None, config_name="config")
def main(config):
    open("trained", "w")


main()
"""


@pytest.fixture(autouse=True)
def app(project, dry_start):
    project.write("train.py", APP)
    yield
    assert sorted(path.name for path in project.path.iterdir()) in (
        ["calls", "train.py"],
        ["calls", "cfg.yaml", "train.py"],
    )


def test_without_the_flag_it_says_what_it_could_not_check():
    problems, notes, _ = report("cfg.yaml", text="env: {vars: {ON_IMPORT: \"open('ran', 'w')\"}}\nlr: fast")
    assert problems == []
    assert "--app" in notes[0]


def test_a_sound_file_passes(project):
    project.write("cfg.yaml", "lr: 1e-3\ndata: d\nlabel: ${lr}\nlaunch: {sweep: {grid: {lr: [1, 2]}, max_parallel: 1}}")
    assert "the program composed its config" in project.quick("check", "--app", "--strict", "cfg.yaml").stderr


def test_the_apps_refusal_is_laid_at_the_line(project):
    project.write("cfg.yaml", "data: d\nlr: fast")
    (row,) = json.loads(project.quick("check", "--app", "--json", "cfg.yaml", code=2).stdout)
    assert (row["code"], row["line"]) == ("app-failed", 2)
    assert "could not be converted" in row["message"]


def test_or_at_the_override():
    (problem,) = check("cfg.yaml", ["lrr=1"], text="data: d", app=True)
    assert (problem.code, problem.at.file) == ("app-failed", "override 'lrr=1'")
    assert "lrr" in problem.message


def test_what_the_app_composed_is_checked_in_turn():
    problems = check("cfg.yaml", text="launch: {script: train.py}\nlabel: ${lrr}", app=True)
    assert [(p.at.line, p.code, p.severity) for p in problems] == [
        (1, "placeholder", "warning"),
        (2, "dangling-interpolation", "error"),
    ]


def test_it_runs_in_the_jobs_environment():
    (problem,) = check("cfg.yaml", text="env: {setup: [export ON_IMPORT='import no_such_package']}\ndata: d", app=True)
    assert "no module `no_such_package`" in problem.message
