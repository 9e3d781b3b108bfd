"""Entering the job's environment, with only the set-up lines of `env.setup`."""

import sys

import pytest
from container_image import image  # noqa: F401
from project import sh

from expcompile.dry_start.setup_lines import without_work

GUARD = "\nif __name__ == '__main__':\n    pass\n"


@pytest.fixture
def venv(project):
    sh(sys.executable, "-m", "venv", "--without-pip", "venv")
    return next(project.path.glob("venv/lib/*/site-packages"))


def test_it_is_the_jobs_python_and_launcher_that_count(project, trial, venv, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    project.write("train.py", f"import only_there{GUARD}")
    trial.refuses(
        "launch:\n  launcher: torchrun\nenv: {venv: venv}",
        missing_import=[("train.py:1", "venv/bin/python")],
        missing_program=[("cfg.yaml:2", "torchrun")],
    )
    (venv / "only_there.py").touch()
    assert trial.is_silent("env: {venv: venv}")


@pytest.mark.slow
def test_conda_and_modules(project, trial, site_software):
    site_software(conda_envs=["ml"], modules=["cuda"])
    project.write("train.py", f"import os\nassert os.environ['FROM_MODULE'] and os.environ['CONDA_PREFIX']{GUARD}")
    trial.refuses("env:\n  modules:\n    - cuda\n    - cdua", environment=[("cfg.yaml:4", "cdua")])
    trial.refuses("env:\n  conda_env: lm", environment=[("cfg.yaml:2", "Could not find conda environment: lm")])
    assert trial.is_silent("env: {conda_env: ml, modules: [cuda]}")


@pytest.mark.slow
def test_a_container(project, trial, image):  # noqa: F811
    project.write("train.py", f"import os\n__import__('in_' + os.environ['FROM_IMAGE']){GUARD}")
    trial.refuses(f"env: {{container: {image}}}", missing_import=[("train.py:2", "`in_yes`")])
    project.write("in_yes.py", "")
    assert trial.is_silent(f"env: {{container: {image}}}")
    trial.only_notes("env: {container: {runtime: pyxis, image: 'nvcr.io#x'}}", "starts only in a job")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("pip install absent", "`pip install absent` of `env.setup` was not run"),
        ("python prepare.py", "was not run"),
        ("tar xf code.tar", "was not run"),
        ("[ -d /local/data ] || exit 1", "another answer on the job's nodes"),
        ("source $SLURM_TMPDIR/env/bin/activate", "only the job's nodes may have"),
        ("source /only-on-nodes/activate", "only the job's nodes may have"),
        ("export PYTHONPATH=/only-on-nodes/lib", "only the job's nodes may have"),
        ("export PYTHONPATH=$(./where)", "was not run"),
        ('if [ -n "$SLURM_JOB_ID" ]; then source a.sh; fi', "was not run"),
    ],
)
def test_what_depends_on_the_job_is_a_note(project, trial, line, words):
    project.write("train.py", f"import absent{GUARD}")
    project.write("a.sh", "")
    trial.only_notes(f"env:\n  setup:\n    - |\n      {line}", words)


def test_work_that_brings_no_code_leaves_a_refusal(project, trial):
    project.write("train.py", f"import os\n__import__(os.environ['WANTED']){GUARD}")
    project.write("a.sh", "export WANTED=absent")
    file = "env:\n  setup:\n    - mkdir made && cp -r data $SLURM_TMPDIR/ && source %s\n    - nvidia-smi"
    trial.refuses(file % "a.sh", missing_import=[("train.py:2", "absent")])
    trial.refuses(
        "env:\n  setup:\n    - echo hi\n    - source b.sh", environment=[("cfg.yaml:4", "b.sh: No such file")]
    )


def test_a_prefix_is_not_run(trial):
    trial.only_notes("launch: {prefix: [touch, made]}", "`touch` may do more")


@pytest.mark.parametrize(
    "code",
    [
        "touch w; export A=ok",
        "touch w && export A=ok # ; touch w",
        "export A=ok >w; A=ok",
        "export B=$(touch w) A=no\nA=ok",
        'B="a $(echo "$(touch w)") b"; C=`touch w`; A=ok',
        "B=(1 $(touch w)); C=$((1 + $(touch w))); A=ok",
        "A=$(echo ok | tee w); A=$(echo 'ok' | cut -c 1-2)",
        "B=1 touch w\nA=ok",
        "cat >w <<END\nA=no\n; it's\nEND\nA=ok",
        "if [[ -d . && 1 < 2 ]]; then\n  touch w\n  A=ok\nfi",
        "for x in o k; do touch w$x; A+=$x; done",
        "for x in $(touch w); do echo; done; A=ok",
        "while ! touch w; do sleep 1; done; until touch w; do sleep 1; done; A=ok",
        "{ touch w; A=ok; } >w",
        "(touch w) & A=ok; wait",
        "f() { touch w; A=ok; }; f",
        "case b in a|b) touch w; A=ok;; *) A=no;; esac",
        "touch \\\n  w; eval 'touch w'; eval \"$(echo A=ok)\"",
        "source <(touch w); A=ok 2>&1",
        "trap 'touch w' EXIT; echo x | xargs touch; A=ok",
    ],
)
def test_only_the_set_up_runs(project, code):
    done = sh("timeout", 30, "bash", "-c", f"{without_work(code).code}\necho; echo $A")
    assert (done.stdout.split()[-1], done.stderr) == ("ok", "")
    assert sorted(path.name for path in project.path.iterdir()) == ["calls", "train.py"]
