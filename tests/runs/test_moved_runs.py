"""A project that is moved with the release's run folders in it has still finished their work."""

import os

import pytest
from project import Project, sh
from release.stored import ARCHIVE, folder_of


@pytest.mark.parametrize("kind", ["single", "sweep", "pipeline"])
def test_resume_in_another_place(tmp_path, monkeypatch, kind):
    name = folder_of(kind, "local", "finished").name
    sh("tar", "--extract", "--no-same-owner", "--file", ARCHIVE, "--directory", tmp_path, name)
    project = Project((tmp_path / name / "project").rename(tmp_path / "moved"))
    record = project.runs()[0] / "record.json"
    record.write_text(record.read_text().replace('"host": "vm"', f'"host": "{os.uname().nodename}"'))
    monkeypatch.chdir(project.path)
    assert "already finished" in project.quick("run", "stored.yaml", "--resume", "--dry-run").stderr
    assert project.quick("run", "stored.yaml", "lr=0.7", "--resume", "--dry-run").stdout


def test_a_moved_project_is_resumed_and_not_retried(project, monkeypatch):
    project.write("old/x.yaml", "launch: {command: [test, -e, ok], num_gpus: 0}")
    monkeypatch.chdir("old")
    project.quick("run", "--detach", "x.yaml")
    project.quick("wait", code=1)
    monkeypatch.chdir((project.path / "old").rename(project.path / "new"))
    assert "expcompile retry" not in project.quick("status", code=None).stdout
    assert "--resume" in project.quick("retry", code=2).stderr
    assert not (project.path / "old").exists()
