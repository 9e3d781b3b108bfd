"""Runs of a Hydra app, whose config files are its own: why it failed, and what an edit to them means."""

import json
import os

import pytest

import expcompile

pytestmark = pytest.mark.slow

APP = """
import pathlib
import hydra

@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(config):
    hydra.utils.instantiate(config.thing)
    pathlib.Path(config.needs).read_text()
    with open("trained", "a") as file:
        print(config.n, config.width, file=file)

main()
"""
CONFIG = "n: 0\nwidth: {}\nneeds: app.py\nthing: {{_target_: fractions.Fraction}}"
LAUNCH = "launch: {script: app.py, num_gpus: 0, local: {max_cpu: 100, max_ram: 100}}"


@pytest.fixture
def app(project):
    project.write("app.py", APP)
    project.write("conf/config.yaml", CONFIG.format(8))
    project.write("a.yaml", LAUNCH)
    return project


def trained(project):
    """What has run since this was last asked."""
    lines = (project.path / "trained").read_text().splitlines()
    project.write("trained", "")
    return sorted(lines)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("+thing.numerater=1", "unexpected keyword argument 'numerater'"),
        ("thing._target_=fractions.Fracton", "Error locating target 'fractions.Fracton'"),
        ("hydra.job_logging.handlers.file.filename=/no/such/x.log", "ValueError: Unable to configure handler"),
        ("needs=gone.pt", "FileNotFoundError: [Errno 2] No such file or directory: 'gone.pt'"),
    ],
)
def test_the_cause_is_the_error_and_not_hydras_footer(app, override, cause):
    app.cli("run", "a.yaml", override, code=1)
    assert cause in app.status()["detail"]


def test_resume_runs_again_what_finished_with_another_config(app):
    def resume(points, *words):
        return app.cli("run", "a.yaml", "-m", f"n={points}", *words, "--resume")

    app.cli("run", "a.yaml", "-m", "n=1,2")
    assert trained(app) == ["1 8", "2 8"]
    assert app.quick("run", "a.yaml", "-m", "n=1,2", "--dry-run", "--resume").stdout == ""
    app.write("conf/config.yaml", CONFIG.format(9))
    resume("1")
    assert trained(app) == ["1 9"]
    assert [point["values"] for point in json.loads(resume("1,2", "--dry-run", "--json").stdout)] == ["n=2"]
    resume("1,2")
    assert trained(app) == ["2 9"]
    assert "already finished" in resume("1,2").stderr


def test_a_stage_that_read_an_older_config_s_output_is_not_done(app):
    stages = "[{name: train, script: app.py, config_style: hydra}, {name: score, command: [cp, trained, scored]}]"
    app.write("p.yaml", f"launch: {{num_gpus: 0, stages: {stages}}}")
    app.cli("run", "p.yaml")
    app.write("conf/config.yaml", CONFIG.format(9))
    app.cli("run", "p.yaml", "--resume", "--only", "train")
    app.cli("run", "p.yaml", "--resume")
    assert (app.path / "scored").read_text() == "0 8\n0 9\n"


def test_an_error_of_hydra_s_that_was_handled_is_not_the_cause(app):
    app.write("two.sh", "python app.py thing._target_=no.such; echo over quota >&2; exit 3")
    app.write("a.yaml", "launch: {command: [bash, two.sh], num_gpus: 0}")
    app.cli("run", "a.yaml", code=1)
    assert app.status()["detail"].startswith("exit status 3: over quota")


def test_a_dry_run_with_nothing_to_resume_still_prints(app):
    done = app.quick("run", "a.yaml", "--dry-run", "--resume")
    assert ("app.py" in done.stdout, "--resume would fail" in done.stderr) == (True, True)


def test_a_value_is_the_same_whether_the_app_or_an_override_gives_it(app):
    app.cli("run", "a.yaml")
    assert "already finished" in app.quick("run", "a.yaml", "width=8", "--resume").stderr


def test_an_edit_that_a_job_saw_counts_even_if_it_was_undone(app):
    app.cli("run", "a.yaml", "needs=late.pt", code=1)
    app.write("late.pt", "")
    app.write("conf/config.yaml", CONFIG.format(9))
    app.cli("retry")
    app.write("conf/config.yaml", CONFIG.format(8))
    app.cli("run", "a.yaml", "needs=late.pt", "--resume")
    assert trained(app) == ["0 8", "0 9"]
    assert "already finished" in app.quick("run", "a.yaml", "--resume").stderr


def test_retry_says_what_was_edited_since(app):
    app.cli("run", "a.yaml", "needs=late.pt", code=1)
    assert "was saved after" not in app.cli("retry", code=1).stderr
    later = (app.runs()[0] / "config.yaml").stat().st_mtime + 1
    for file in (app.write("conf/config.yaml", CONFIG.format(9)), app.write("a.yaml", LAUNCH + "\nn: 5")):
        os.utime(file, (later, later))
    app.write("late.pt", "")
    said = app.cli("retry").stderr
    assert "conf/config.yaml was saved after" in said
    assert "a.yaml was saved after" in said
    assert trained(app) == ["0 9"]


@pytest.mark.parametrize("launch", [{"num_gpus": 0}, {"device": "cpu"}, {"num_gpus": "${gpus}"}])
def test_without_gpus_there_is_still_one_process(project, launch):
    file = {"launch": launch, "gpus": 0, "devices": "${launch.procs_per_node}"}
    assert expcompile.load(file).hydra_config() == "gpus: 0\ndevices: 1\n"
