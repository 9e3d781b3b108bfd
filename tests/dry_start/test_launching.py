"""Which commands make a dry start, and how it is turned off."""

import sys

import pytest
from project import sh

import expcompile

BROKEN = "import absent\nif __name__ == '__main__':\n    pass\n"
SWEEP = "launch: {num_gpus: 0, config_style: none, sweep: {grid: {a: [1, 2]}}}\na: 0"


@pytest.fixture(autouse=True)
def program(project, dry_start):
    project.write("train.py", BROKEN)
    project.write("cfg.yaml", "launch: {num_gpus: 0}")


@pytest.mark.cluster
def test_submit_refuses_before_the_queue_and_takes_the_sound_twin_in_silence(project):
    said = project.cli("submit", "cfg.yaml", code=3).stderr
    assert "train.py:1: error: there is no module `absent`" in said
    assert not project.runs()
    project.write("absent.py", "")
    said = project.cli("submit", "cfg.yaml").stderr
    assert not any(word in said for word in ("note", "warning", "error"))
    project.until_state("COMPLETED")


def test_run_makes_one_for_a_sweep_but_not_for_a_single_run(project):
    project.write("sweep.yaml", SWEEP)
    with pytest.raises(expcompile.PreflightError, match="no module `absent`"):
        expcompile.load("sweep.yaml").start("local")
    assert not project.runs()
    project.cli("run", "cfg.yaml", code=1)


def test_only_check_with_app_runs_the_code(project):
    project.write("train.py", "raise SystemExit('it ran')\n" + BROKEN.replace("import absent", ""))
    for command in ("check", "sbatch", "command", "preflight"):
        assert "it ran" not in project.quick(command, "cfg.yaml").stderr
    assert "it ran" in project.quick("check", "--app", "cfg.yaml").stderr


def test_one_check_is_turned_off_and_the_rest_stay(project):
    project.write("train.py", "import absent, broken\n")
    project.write("broken.py", "def (")
    said = project.quick("check", "--app", "cfg.yaml", "launch.skip_checks=[missing-import]", code=2).stdout
    assert ("python-syntax" in said, "missing-import" in said) == (True, False)
    project.write("broken.py", "")
    project.quick("check", "--app", "cfg.yaml", code=2)
    project.quick("check", "--app", "cfg.yaml", "launch.skip_checks=[dry-start]")


def test_a_finished_stage_is_not_started(project):
    project.write("good.py", "")
    stages = "[{name: a, script: train.py, creates: [made]}, {name: b, script: good.py}]"
    project.write("cfg.yaml", f"launch: {{num_gpus: 0, stages: {stages}}}")
    project.quick("run", "cfg.yaml", code=3)
    project.write("made", "")
    project.cli("run", "cfg.yaml")


@pytest.mark.hydra
def test_the_hydra_launcher(project):
    project.write("config.yaml", "part: {_target_: fractions.Fraction, numerator: 1}")
    main = "@hydra.main('.', 'config', '1.3')\ndef main(config):\n    hydra.utils.instantiate(config.part)"
    project.write("train.py", f"import hydra\n{main}\nif __name__ == '__main__':\n    main()")
    launcher = ["hydra/launcher=expcompile", "hydra.launcher.cluster=local"]
    done = sh(
        sys.executable, "train.py", "-m", *launcher, "part._target_=fractions.Fraction,fractions.Fractoin", check=False
    )
    assert done.returncode == 3
    assert "Did you mean `Fraction`?" in done.stderr
    assert not project.runs()
