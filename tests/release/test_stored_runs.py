"""Run folders that the release wrote open, retry and resume in every later one. Never rewrite the archive."""

import fcntl
import os
import shutil
import sys
import tarfile

import pytest
from project import ROOT, Project, sh, until
from release.stored import ARCHIVE, CASES, EXTRAS, HOME, LEFT, TASKS, TROUBLED, folder_of

RELEASE = "3c51a962987a8f2dfcbd0542dc9dab8ac91edb9a"


class Stored(Project):
    def __init__(self, kind, how, ending):
        self.kind, self.how, self.ending = kind, how, ending
        self.case = folder_of(kind, how, ending)
        self.path = self.case / "project"
        shutil.rmtree(self.case, ignore_errors=True)
        sh("tar", "--extract", "--no-same-owner", "--file", ARCHIVE, "--directory", HOME, self.case.name)
        [self.run] = self.runs()
        record = self.run / "record.json"  # a local run can be watched only from the machine that ran it
        record.write_text(record.read_text().replace('"host": "vm"', f'"host": "{os.uname().nodename}"'))
        (self.case / "started").write_text("")

    def started(self):
        return sorted((self.case / "started").read_text().split())

    def resume(self, *overrides):
        command = ["run"] if self.how == "local" else ["submit", "--no-live"]
        self.cli(*command, "stored.yaml", *overrides, "--resume", self.run.name)
        self.quick("wait", self.run.name)


@pytest.fixture
def stored(request, monkeypatch):
    HOME.mkdir(exist_ok=True)
    with open(f"{folder_of(*request.param)}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        project = Stored(*request.param)
        monkeypatch.chdir(project.path)
        yield project


def each(cases):
    marked = [pytest.param(c, id="-".join(c), marks=[pytest.mark.cluster] * (c[1] != "local")) for c in cases]
    return pytest.mark.parametrize("stored", marked, indirect=True)


UNFINISHED = [case for case in CASES + EXTRAS if case[2] != "finished"]


def test_the_archive_has_every_case():
    with tarfile.open(ARCHIVE) as archive:
        assert {name.partition("/")[0] for name in archive.getnames()} == {folder_of(*c).name for c in CASES + EXTRAS}


@each([("snapshot", "submitted", "failed")])
def test_diff_and_rerun_do_not_take_its_snapshot_for_one_of_today(stored):
    assert "has no copy of it" in stored.cli("diff", stored.run.name, "stored.yaml").stdout
    assert "submit its file anew" in stored.cli("rerun", stored.run.name, code=2).stderr


@each(CASES + EXTRAS)
def test_status_logs_and_wait(stored):
    interrupted = "FAILED" if stored.how == "local" else "CANCELLED"
    state = {"finished": "COMPLETED", "failed": "FAILED", "half_done": interrupted}[stored.ending]
    status, tasks, task = stored.status(), TASKS[stored.kind], TROUBLED[stored.kind]
    assert (status["name"], status["state"]) == ("stored", state)
    if tasks[1:]:
        left = 0 if stored.ending == "finished" else len(LEFT[stored.kind])
        assert (len(status["units"]), status["counts"]["COMPLETED"]) == (len(tasks), len(tasks) - left)
    assert ("exit status 1" in status["detail"]) == (stored.ending == "failed")

    choice = {"seed2": ["--point", "seed=2"], "train": ["--stage", "train"] if tasks[1:] else []}[task]
    assert "working on" in stored.cli("logs", *choice).stdout
    stored.quick("wait", code=0 if state == "COMPLETED" else 1)


@each(UNFINISHED)
def test_retry_runs_what_is_left(stored):
    stored.cli("retry")
    stored.quick("wait")
    assert stored.started() == LEFT[stored.kind]
    assert stored.runs() == [stored.run]


@each(UNFINISHED)
def test_resume_runs_what_is_left(stored):
    stored.resume("lr=0.5")
    assert stored.started() == LEFT[stored.kind]
    assert stored.runs() == [stored.run]


@each(case for case in CASES if case[2] == "finished")
def test_finished_work_runs_again_only_with_other_values(stored):
    stored.resume("lr=0.5")
    assert (stored.started(), stored.status()["state"]) == ([], "COMPLETED")
    stored.resume("lr=0.7")
    assert stored.started() == (["evaluate", "train"] if stored.kind == "pipeline" else TASKS[stored.kind])


@each(case for case in CASES if case[2] == "finished")
def test_a_finished_run_remembers_its_overrides(stored):
    stored.cli("retry")
    stored.resume()
    assert (stored.started(), stored.status()["state"]) == ([], "COMPLETED")


@each([("sweep", "submitted", "finished")])
def test_a_run_that_the_release_has_just_submitted_is_followed_and_finished(stored, tmp_path):
    if sh("git", "-C", ROOT, "cat-file", "-e", RELEASE, check=False).returncode:
        pytest.skip("this checkout lacks the release's commit")
    sh("git", "-C", ROOT, "archive", f"--output={tmp_path}/release.tar", RELEASE, "expcompile", "templates")
    sh("tar", "--extract", "--file", "release.tar", cwd=tmp_path)
    shutil.rmtree(stored.run)
    hanging = stored.case / "hang_seed2"
    hanging.touch()
    (stored.case / "fail_seed3").touch()
    sh(sys.executable, "-m", "expcompile", "submit", "stored.yaml", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    until(lambda: stored.status()["counts"] == {"COMPLETED": 1, "RUNNING": 1, "FAILED": 1})

    (stored.case / "fail_seed3").unlink()
    stored.cli("retry")
    hanging.unlink()
    stored.quick("wait")
    assert stored.started() == ["seed1", "seed2", "seed3", "seed3"]
