"""What holds an experiment's text is no more open than the experiment file, and git does not pick it up."""

import os
from pathlib import Path

import pytest
from project import sh

import expcompile

ALONE = "num_gpus: 0, local: {constrain_total: false}"
KINDS = {"single": "", "sweep": ", sweep: {grid: {n: [1, hunter2]}}", "pipeline": ", stages: [{name: a}]"}


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def open_copies(folder):
    """The files with the secret that others may read, or could if they had the folder."""
    holders = [path for path in Path(folder).rglob("*") if path.is_file() and not path.is_symlink()]
    holders = [path for path in holders if "calls" not in path.parts and b"hunter2" in path.read_bytes()]
    assert holders
    return [path for path in holders if path.stat().st_mode & 0o077 and not path.name.startswith("log.")]


def start(project, way, file="x.yaml"):
    if way == "by hand":
        sh("bash", "-c", project.quick("script", file).stdout)
    else:
        project.quick("run", "--detach", file)
        project.quick("wait")


@pytest.mark.parametrize("way", ["run", "by hand"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_private_file_gives_a_private_run(project, kind, way):
    project.write("train.py", "open('made', 'w')")
    project.write("x.yaml", f"launch: {{{ALONE}{KINDS[kind]}}}\napi_key: hunter2\nn: 0").chmod(0o600)
    start(project, way)
    assert open_copies("outputs") == []
    assert project.runs()[0].stat().st_mode & 0o077 == 0
    assert Path("made").stat().st_mode & 0o077 == 0o044  # the program's own output is left as it would be


def test_a_file_that_has_become_private_closes_the_run_that_it_resumes(project):
    source = project.write("x.yaml", f"launch: {{{ALONE}}}\napi_key: none")
    start(project, "run")
    assert project.runs()[0].stat().st_mode & 0o077 == 0o055
    project.write("x.yaml", f"launch: {{{ALONE}}}\napi_key: hunter2")
    source.chmod(0o640)
    project.quick("run", "--detach", "x.yaml", "--resume")
    project.quick("wait")
    assert {path.stat().st_mode & 0o077 for path in open_copies("outputs")} <= {0o040, 0o050}
    assert project.runs()[0].stat().st_mode & 0o077 == 0o050


def test_a_private_folder_counts_as_a_private_file(project):
    project.write("keys/x.yaml", f"launch: {{{ALONE}, script: ../train.py}}\napi_key: hunter2").parent.chmod(0o700)
    start(project, "run", "keys/x.yaml")
    assert open_copies(project.runs()[0]) == []


def test_a_private_shell_file_gives_a_private_run(project):
    blocks = ("setup\nKEY=hunter2", "loop\nfor n in 1; do", "main\ntrue", "\ndone")
    project.write("x.sh", "".join(f"##### {block}\n#####\n" for block in blocks)).chmod(0o600)
    project.quick("run", "--detach", "x.sh", "launch.num_gpus=0", "launch.local.constrain_total=false")
    project.quick("wait")
    assert open_copies("outputs") == []


def test_what_the_printing_commands_write_is_private_too(project):
    project.write("x.yaml", f"launch: {{{ALONE}}}\napi_key: hunter2").chmod(0o600)
    project.write("old.sbatch", "#!/bin/bash\npython train.py --key hunter2").chmod(0o600)
    project.quick("sbatch", "x.yaml", "-o", "printed")
    project.quick("script", "x.yaml", "-o", "printed")
    project.quick("import", "old.sbatch", "-o", "imported.yaml")
    expcompile.load("x.yaml").command()
    assert open_copies(".") == []


@pytest.mark.parametrize(
    ("way", "more"), [("run", ""), ("run", ", snapshot: false"), ("by hand", ""), ("run", ", output_dir: notes")]
)
def test_git_ignores_runs_and_nothing_else(project, way, more):
    project.write("train.py", "")
    project.write("notes/mine.txt", "")
    project.write("x.yaml", f"launch: {{{ALONE}{more}}}")
    sh("git", "init", "-q")
    start(project, way)
    sh("git", "add", ".")
    assert sh("git", "ls-files").stdout.split() == ["notes/mine.txt", "train.py", "x.yaml"]
