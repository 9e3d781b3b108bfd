"""Code that a job reaches by a detour is the submitted code too: other scripts and other projects."""

import importlib.util
import os
import shutil
from pathlib import Path

import pytest
from project import sh

import expcompile

GATE = "until [ -e go ]; do sleep 0.05; done"
CALLER = """
    import os, pathlib, subprocess, sys
    subprocess.run(["bash", pathlib.Path("steps/a.sh"), "list"])
    subprocess.run(["timeout", "-k", "1", "60", "./a.sh", "cwd"], cwd="steps", env={"PATH": os.environ["PATH"]})
    subprocess.run("cd steps && sh a.sh shell", shell=True)
    subprocess.run(["sh", "-ec", "steps/a.sh code"])
    os.system("bash steps/a.sh system")
    subprocess.run([sys.executable, "inner.py"], env={**os.environ, "PYTHONPATH": "steps"})
    subprocess.run(["tail", "-n", "1", "steps/a.sh"])
"""
DETOURS = """
    timeout -s 9 60 bash steps/a.sh timeout
    echo xargs | xargs -I {} -P 2 steps/a.sh {}
    bash -c 'cd steps; ./a.sh single'
    word=double; sh -c "cd steps && nice -n 5 sh a.sh $word"
"""


def held(launch, *setup, **env):
    settings = {"launch": {"num_gpus": 0, "local": {"constrain_total": False}, **launch}}
    return expcompile.load(settings | {"env": {"setup": [GATE, *setup], **env}}).submit("local")


def released(project, job):
    project.write("go", "")
    job.result()
    return job.stdout().split()


@pytest.mark.each_python
@pytest.mark.parametrize(
    ("launch", "said"),
    [
        ({"script": "caller.py"}, 'old-list old-cwd old-shell old-code old-system old-inner echo "old-$1"'),
        ({"command": ["bash", "detours.sh"]}, "old-timeout old-xargs old-single old-double"),
        ({"command": ["bash", "-c", "true; bash steps/a.sh text"]}, "old-text"),
    ],
    ids=["python", "shell", "command"],
)
def test_a_script_is_the_submitted_one_however_it_is_called(project, monkeypatch, tmp_path_factory, launch, said):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path_factory.mktemp("elsewhere")))
    project.write("caller.py", CALLER)
    project.write("detours.sh", DETOURS)
    project.write("inner.py", "print('old-inner')")
    project.write("steps/a.sh", '#!/bin/sh\necho "old-$1"', executable=True)
    job = held(launch)
    project.write("steps/a.sh", "#!/bin/sh\necho new")
    project.write("inner.py", "print('new')")
    assert released(project, job) == said.split()


def test_python_in_the_set_up_keeps_the_snapshot_when_pythonpath_is_replaced(project):
    project.write("src/lib.py", "print('old')")
    project.write("prepare.sh", "python -c 'import lib'")
    job = held({"command": ["true"]}, "export PYTHONPATH=src", "bash prepare.sh", "PYTHONPATH=src python -m lib")
    project.write("src/lib.py", "print('new')")
    assert released(project, job) == ["old", "old"]


def test_a_config_that_shell_code_writes_is_read_as_written(project):
    project.write("train.py", "print(*(open(name).read() for name in ('a.json', 'b.yaml', 'c.json')))")
    project.write("go.sh", "sed -i s/stale/fresh/ b.yaml\npython train.py")
    for name in ("a.json", "b.yaml", "c.json"):
        project.write(name, "stale")
    job = held({"command": ["bash", "go.sh"]}, "echo fresh >a.json")
    project.write("c.json", "edited")
    assert released(project, job) == ["fresh", "fresh", "stale"]


@pytest.mark.parametrize("program", [{"script": "train.py"}, {"module": "first"}, {"command": ["tool"]}], ids=str)
def test_other_editable_projects_are_copied_if_the_code_uses_them(project, tmp_path_factory, need, program):
    others = tmp_path_factory.mktemp("others")
    for name, text in {"first": "import second; print('old')", "second": "print('old')", "unused": ""}.items():
        project.write(others / name / "pyproject.toml", "")
        project.write(others / name / "src" / name / "__init__.py", text)
        project.write(others / name / "src" / name / "__main__.py", "")
    sh("python", "-m", "venv", "--without-pip", "venv")
    packages = next(project.path.glob("venv/lib/*/site-packages"))
    (packages / "a.pth").write_text(f"{others}/first/src\n{others}/unused/src\n")
    need("setuptools")
    from setuptools.command.editable_wheel import _finder_template

    finder = _finder_template("second", {"second": f"{others}/second/src/second"}, {})
    (packages / "__editable___second_finder.py").write_text(finder)
    (packages / "b.pth").write_text("import __editable___second_finder as finder; finder.install()")
    project.write("venv/bin/tool", f"#!{project.path}/venv/bin/python\nimport first", executable=True)
    project.write("train.py", "import first" if "script" in program else "")
    job = held(program, venv="venv")
    for name in ("first", "second"):
        project.write(others / name / "src" / name / "__init__.py", "print('new')")
    assert released(project, job) == ["old", "old"]
    assert not any(
        "/unused/src" in path.read_text() for path in Path("outputs").glob(".snapshots/*/.expcompile/contents")
    )


@pytest.mark.parametrize("is_edited", [False, True])
def test_an_extension_that_was_built_from_later_sources_stops_the_job(project, is_edited):
    built = importlib.util.find_spec("yaml._yaml").origin
    project.write("own/kernel.c", "old")
    project.write("train.py", "import own._yaml; print('ran')")
    job = held({"script": "train.py"})
    project.write("own/kernel.c", "new" if is_edited else "old")
    os.utime(shutil.copy(built, "own"), (os.path.getmtime("own/kernel.c") + 1,) * 2)
    project.write("go", "")
    if is_edited:
        assert job.exception() and job.stdout() == ""
        assert "was built after" in job.stderr()
        project.quick("retry", "--detach")
    project.quick("wait")
    assert job.stdout() == "ran\n"


def test_an_extension_that_was_there_at_submission_outlasts_a_rebuild(project, need):
    need(program="gcc")
    project.write("own/kernel.c", "old")
    extension = shutil.copy(importlib.util.find_spec("yaml._yaml").origin, "own")
    project.write("train.py", "import own._yaml; print('ran')")
    job = held({"script": "train.py"})
    project.write("own/kernel.c", "new")
    os.replace(project.write("draft", "half built"), extension)
    assert released(project, job) == ["ran"]
