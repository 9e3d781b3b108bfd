"""An edit to the code or the environment is never answered from the cache."""

import os
import sys

import pytest
from project import sh

PROGRAM = """
import argparse, os, installed, helper
__import__(os.environ.get("WANTED", "os"))
parser = argparse.ArgumentParser()
parser.add_argument("--size", choices=["small", "big"])
parser.add_argument("--even", type=lambda text: [0, 2].index(int(text)))
if __name__ == "__main__":
    parser.parse_args()
"""
FILE = "launch: {args: {size: small, even: 0}}\nenv: {venv: venv, setup: [source site.sh]}"


@pytest.fixture
def packages(project, trial):
    sh(sys.executable, "-m", "venv", "--without-pip", "venv")
    packages = next(project.path.glob("venv/lib/*/site-packages"))
    (packages / "installed.py").write_text("import os  ")
    sh("venv/bin/python", "-c", "import installed")
    project.write("train.py", PROGRAM)
    project.write("helper.py", "import os  ")
    project.write("site.sh", "export A=$(cat wanted)")
    project.write("wanted", "os")
    assert trial.is_silent(FILE)
    project.write("outputs/run/log.out", "")
    assert trial.is_silent(FILE, "launch.args.size=big", "name=other")
    assert trial.starts == 1
    return packages


def same_size_and_time(path):
    before = path.stat()
    path.write_text("import nope")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


EDITS = {
    "own module": lambda project, packages, _: same_size_and_time(project.path / "helper.py"),
    "package upgraded": lambda project, packages, _: (packages / "installed.py").write_text("import something_new"),
    "package removed": lambda project, packages, _: (packages / "installed.py").unlink(),
    "package shadowed": lambda project, packages, _: project.write("installed/__init__.py", "import nope"),
    "sourced file": lambda project, packages, _: project.write("site.sh", "export WANTED=nope"),
    "variable": lambda project, packages, monkeypatch: monkeypatch.setenv("WANTED", "nope"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_seen(project, trial, packages, monkeypatch, edit):
    EDITS[edit](project, packages, monkeypatch)
    assert [row[:2] for row in trial(FILE)] == [("error", "missing-import")]


def test_a_value_that_no_rule_covers_is_tried(trial, packages):
    assert trial(FILE, "launch.args.size=huge")[0][1] == "refused-flag"
    assert trial(FILE, "launch.args.even=1")[0][1] == "refused-flag"


def test_a_broken_entry_is_passed_over_and_no_value_is_kept(trial, packages):
    assert trial.is_silent(FILE.replace("site.sh]", "site.sh], vars: {KEY: hunter2hunter2}"))
    for file in filter(os.path.isfile, sh("find", os.environ["XDG_CACHE_HOME"]).stdout.split()):
        assert "hunter2" not in sh("cat", file).stdout
        os.truncate(file, 300)
    assert trial.is_silent(FILE)
    assert trial.starts == 3
