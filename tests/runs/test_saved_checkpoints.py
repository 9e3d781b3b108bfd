"""Whole runs of a program that keeps its checkpoint at a path which neither its config nor its source shows."""

import pytest

TRAIN = """
import os, sys
given = dict(word.split("=") for word in sys.argv[1:])
path = os.path.join("kept", "check" + "point.json")
start = given.get("start", path)
print(given["lr"], open(start).read() if os.path.exists(start) else "afresh", file=open("ran", "a"))
os.makedirs(os.path.dirname(path), exist_ok=True)
with open(path, "w") as file:
    file.write(given["lr"])
"""
LAUNCH = """
lr: 1
launch:
  script: train.py
  config_style: none
  num_gpus: 0
  local: {constrain_total: false, settle_seconds: 0, serial: true}
"""


@pytest.fixture
def run(project):
    """Gives each program's `lr`, with that of the checkpoint that it found."""
    project.write("train.py", TRAIN)
    project.write("e.yaml", LAUNCH + "  args: ['lr=${lr}']")

    def run(*words, code=0):
        ran = project.write("ran", "")
        run.said = project.cli("run", *words, code=code).stderr
        return ran.read_text().splitlines()

    return run


def test_changed_work_starts_clean_unless_it_names_its_old_checkpoint(project, run):
    assert run("e.yaml") == ["1 afresh"]
    assert run("e.yaml", "lr=2", "--resume") == ["2 afresh"]
    (old,) = project.path.glob("outputs/.old/*/elsewhere/kept/checkpoint.json")
    assert (old.read_text(), str(old) in run.said) == ("1", True)
    project.write("e.yaml", LAUNCH + "  args: [lr=3, start=kept/checkpoint.json]")
    assert run("e.yaml", "--resume") == ["3 2"]


def test_a_stop_shows_in_status_and_why_and_its_advice_works(project, run):
    assert run("e.yaml", "-m", "lr=1,2", code=1) == ["1 afresh"]
    detail = project.status()["units"][1]["detail"]
    assert detail.startswith(f"this would go on from {project.path}/kept/checkpoint.json, which belongs to e_")
    why = project.quick("why", code=None).stdout
    assert "a check of the training" in why
    assert "`launch.skip_checks: [shared-checkpoints]`" in why
    assert run("e.yaml", "launch.skip_checks=[shared-checkpoints]", "--resume") == ["2 1"]


def test_a_stage_that_went_on_in_an_earlier_one_s_file_is_not_repeated_alone(project, run):
    stages = "  stages: [{name: a, args: [lr=1, epochs=1]}, {name: b, args: ['lr=${lr}', epochs=2]}]"
    project.write("p.yaml", LAUNCH + stages)
    assert run("p.yaml", "lr=2") == ["1 afresh", "2 1"]
    assert run("p.yaml", "lr=3", "--resume", code=2) == []
    assert run("p.yaml", "lr=3", "--resume", *run.said.split("Add `")[1].split("`")[0].split()) == ["1 afresh", "3 1"]


def test_a_new_run_differs_by_the_config_file_that_it_names(project, run):
    project.write("e.yaml", LAUNCH + "  args: [lr=1, config=settings.toml]")
    project.write("settings.toml", "decay = 0.1")
    run("e.yaml")
    project.write("settings.toml", "decay = 0.1  # as before")
    assert run("e.yaml") == ["1 1"]
    project.write("settings.toml", "decay = 0.5")
    run("e.yaml", code=1)
    assert "wrote with other values" in project.status()["detail"]
