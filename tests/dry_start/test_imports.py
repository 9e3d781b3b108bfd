"""Syntax errors and missing imports, and what only looks like one."""

import pytest

from expcompile import load

FILE = "launch: {script: train.py}"
GUARD = "\nif __name__ == '__main__':\n    main()\n"


@pytest.mark.each_python
@pytest.mark.parametrize("guard", [GUARD, "\nmain()\n"], ids=["run", "read"])
def test_every_mistake_comes_at_once_with_its_line(project, trial, guard):
    project.write(
        "train.py",
        f"import nmupy\nfrom lib import broken\nfrom lib.net import Nett\ndef main():\n    import late{guard}",
    )
    project.write("lib/__init__.py", "")
    project.write("lib/broken.py", "x = 1\nreturn x\n")
    project.write("lib/net.py", "from .layer import dense\nclass Net: ...\n")
    trial.refuses(
        FILE,
        missing_import=[
            ("train.py:1", "no module `nmupy`"),
            ("train.py:3", "Did you mean `Net`?"),
            ("train.py:5", "no module `late`"),
            ("lib/net.py:1", "no module `lib.layer`"),
        ],
        python_syntax=[("lib/broken.py:2", "'return' outside function")],
    )
    project.write("train.py", f"from lib import broken\nfrom lib.net import Net\ndef main():\n    import json{guard}")
    project.write("lib/broken.py", "x = 1\n")
    project.write("lib/layer.py", "dense = 1\n")
    assert trial.is_silent(FILE)


@pytest.mark.each_python
@pytest.mark.parametrize("guard", [GUARD, ""], ids=["run", "read"])
def test_a_name_that_an_installed_package_lacks(project, trial, guard):
    project.write("train.py", f"from fractions import Fractoin\n{guard}")
    trial.refuses(FILE, missing_import=[("train.py:1", "Did you mean `Fraction`?")])


@pytest.mark.each_python
def test_a_module_is_started_as_python_would(project, trial):
    project.write("app/__init__.py", "")
    project.write("app/train.py", f"from . import nets\n{GUARD}")
    trial.refuses("launch: {module: app.train}", missing_import=[("app/train.py:1", "nets")])
    trial.refuses("launch: {module: app.trian}", missing_program=[("cfg.yaml:1", "app.trian")])
    project.write("app/nets.py", "")
    assert trial.is_silent("launch: {module: app.train}")


def test_a_command_that_is_python(project, trial):
    project.write("tool", f"#!/usr/bin/env python\nimport absent\n{GUARD}", executable=True)
    for command in ("[python, -u, tool]", "[./tool, --fast]"):
        trial.refuses(f"launch: {{command: {command}}}", missing_import=[("tool:2", "absent")])
    assert trial.is_silent("launch: {command: [touch, made]}")


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("try:\n    import apex\nexcept ImportError:\n    apex = None", "may do without it"),
        ("raise ImportError('libcuda.so.1: cannot open shared object file')", "may need a GPU"),
        ("import os\nif not os.environ['CUDA_VISIBLE_DEVICES']:\n    import cpu_only", "another branch"),
        ("import os\nos.environ['SLURM_PROCID']", "KeyError"),
    ],
)
def test_what_only_the_job_can_tell_is_a_note(project, trial, code, words):
    project.write("train.py", code + GUARD)
    trial.only_notes(FILE, words)


@pytest.mark.each_python
@pytest.mark.parametrize("guard", [GUARD, "\nmain()\n"], ids=["run", "read"])
@pytest.mark.parametrize(
    "code",
    [
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import stubs\ndef main(): ...",
        "def plot():\n    import absent\ndef main(): ...",
        "import sys\ndef main():\n    if len(sys.argv) < 9:\n        return\n    import absent",
        "import sys\ndef main():\n    sys.path.append('vendor')\n    import vendored",
        "import sys\nsys.path.append('vendor')\nimport vendored\ndef main(): ...",
        "from tokenize import pieces\ndef main(): ...",
    ],
)
def test_a_sound_program_passes_in_silence(project, trial, code, guard):
    project.write("vendor/vendored.py", "")
    project.write("tokenize.py", "pieces = 1")
    project.write("train.py", code + guard)
    assert trial.is_silent(FILE)


@pytest.mark.each_python
def test_a_fault_in_a_parent_package_is_not_called_a_missing_module(project, trial):
    project.write("lib/__init__.py", "import nmupy")
    project.write("lib/fit.py", "")
    trial.refuses("launch: {module: lib.fit}", missing_import=[("lib/__init__.py:1", "no module `nmupy`")])
    assert load("cfg.yaml").preflight() == []
    project.write("lib/__init__.py", "")
    (problem,) = load("cfg.yaml", ["launch.module=lib.fti"]).preflight()
    assert "cannot find the module lib.fti" in problem.message
