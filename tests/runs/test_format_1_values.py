"""The release itself runs each experiment here, since none of its stored runs has a variable or a structured config."""

import os
import sys

import pytest
from project import ROOT, sh
from release.test_stored_runs import RELEASE

import expcompile
from expcompile.runs.resume import left_to_run

APP = """
from dataclasses import dataclass, field
import hydra
from hydra.core.config_store import ConfigStore

DECAY = 0.5

@dataclass
class Base:
    decay: float = DECAY

@dataclass
class Adam(Base):
    lr: float = 0.1
    betas: list = field(default_factory=lambda: [0.9, 0.99])

@dataclass
class Head:
    lr: float = 0.2
    width: int = 8

@dataclass
class Config:
    optimizer: Adam = field(default_factory=Adam)
    head: Head = field(default_factory=lambda: Head(width=16))
    defaults: list = field(default_factory=lambda: ["_self_"])
    seed: int = 0
    scale: float = 1
    steps: int = 2 * 50
    data: str = "none"

ConfigStore.instance().store(name="config", node=Config)

@hydra.main(version_base=None, config_name="config")
def main(config):
    print("trained")

main()
"""
EDITS = [
    ("seed: int = 0", "seed: int = 1", False),  # the file sets it
    ("lr: float = 0.1", "lr: float = 0.2", True),
    ("0.99", "0.999", True),
    ("DECAY = 0.5", "DECAY = 0.0", True),
    ("width=16", "width=32", True),
    ("    width: int", "    depth: int = 5\n    width: int", True),
]


@pytest.fixture
def release(tmp_path_factory):
    if sh("git", "-C", ROOT, "cat-file", "-e", RELEASE, check=False).returncode:
        pytest.skip("this checkout lacks the release's commit")
    folder = tmp_path_factory.mktemp("release")
    sh("git", "-C", ROOT, "archive", f"--output={folder}/release.tar", RELEASE, "expcompile", "templates")
    sh("tar", "--extract", "--file", "release.tar", cwd=folder)
    return lambda *words: sh(sys.executable, "-m", "expcompile", *words, env=os.environ | {"PYTHONPATH": str(folder)})


def would_run():
    experiment = expcompile.load("x.yaml", resume=True)
    return left_to_run(experiment.resumes, experiment.plan) is not None


def test_what_hydra_saved_shows_a_change_of_a_default_or_a_variable(project, release, monkeypatch):
    project.write("app.py", APP)
    project.write("x.yaml", "launch: {script: app.py, num_gpus: 0, args: ['data=${DATA}/x']}\nseed: 3")
    monkeypatch.setenv("DATA", "/one")
    release("run", "x.yaml")
    for old, new, is_change in EDITS:
        project.write("app.py", APP.replace(old, new))
        assert would_run() == is_change, new
    project.write("app.py", APP)
    monkeypatch.setenv("DATA", "/two")
    assert would_run()


def test_a_variable_that_nothing_shows_is_asked_about_once(project, release, monkeypatch):
    project.write("x.yaml", "launch: {script: train.py, num_gpus: 0, args: ['${DATA}', '${HOME}']}")
    monkeypatch.setenv("DATA", "/one")
    release("run", "x.yaml")
    said = project.quick("run", "x.yaml", "--resume", code=2).stderr
    assert "read DATA from your shell" in said
    sh("bash", "-c", said.split("`")[1])
    assert "already finished" in project.quick("run", "x.yaml", "--resume").stderr
