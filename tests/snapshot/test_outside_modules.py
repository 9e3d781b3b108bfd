"""A module that lies outside the project is copied if it can be found. If not, an edit to it stops the job."""

import pytest
from project import sh, until

import expcompile
from expcompile.snapshot.added_paths import imported_through_added_paths
from expcompile.source.modules import Module

GATE = "touch waiting; until [ -e go ]; do sleep 0.05; done"
HIDDEN = "import os, sys\nsys.path.append(os.environ['LIB'])\nimport lib\nif __name__ == '__main__':\n    pass\n"


@pytest.fixture
def lib(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("outside") / "lib"
    folder.mkdir()
    (folder / "__about__.py").write_text("")
    (folder / "lib.py").write_text("print('old')")
    monkeypatch.setenv("LIB", str(folder))
    return folder / "lib.py"


def stages(first, *setup):
    listed = [{"name": "a", "command": ["bash", "-c", first]}, {"name": "b", "script": "train.py"}]
    listed[1]["env"] = {"setup": list(setup)}
    return expcompile.load({"launch": {"num_gpus": 0, "stages": listed}}).start("local")


def ended(project, run, edit=None):
    if edit:
        until((project.path / "waiting").exists)
        edit.write_text("print('new')")
        project.write("go", "")
    run.wait()
    return project.status()["state"], "".join(path.read_text() for path in sorted(run.path.glob("stages/b/log.*")))


@pytest.mark.parametrize(
    "added",
    [
        "sys.path.append('../lib')",
        "sys.path.insert(0, os.path.join(os.path.dirname(os.path.abspath(__file__)), '..', 'lib'))",
        "ROOT = Path(__file__).resolve().parents[1]\nsys.path.append(str(ROOT / 'lib'))",
        "site.addsitedir(f'{pathlib.Path(__file__).parent.parent}/lib')",
        "sys.path.append(os.getcwd() + '/../lib')",
    ],
)
def test_a_folder_that_the_source_spells_out_is_found(project, added):
    lib, own = project.write("lib/util.py", ""), project.path / "own"
    text = f"import os, pathlib, site, sys\nfrom pathlib import Path\n{added}\nsys.path.append(unknown())\nimport util"
    assert imported_through_added_paths([Module(own / "train.py", text)], str(own)) == {str(lib): str(lib.parent)}
    assert imported_through_added_paths([Module(own / "train.py", text + "s")], str(own)) == {}


@pytest.mark.parametrize("found_by", ["reading", "the dry start"])
def test_a_module_that_can_be_found_is_copied(project, lib, request, found_by):
    if found_by == "reading":
        project.write("train.py", f"import sys\nsys.path.append({str(lib.parent)!r})\nimport lib")
    else:
        request.getfixturevalue("dry_start")
        project.write("train.py", HIDDEN)
    state, log = ended(project, stages(GATE), edit=lib)
    assert (state, "old" in log.split()) == ("COMPLETED", True), log


@pytest.mark.each_python
def test_an_edit_to_any_other_stops_the_job_and_retry_copies_it(project, lib):
    project.write("train.py", HIDDEN.replace("import lib", "try:\n    import lib\nexcept BaseException:\n    pass"))
    run = stages(GATE)
    state, log = ended(project, run, edit=lib)
    assert (state, f"{lib} has changed since the job was submitted" in log) == ("FAILED", True), log
    run.retry()
    state, log = ended(project, run)
    assert (state, "new" in log.split()) == ("COMPLETED", True), log


def test_an_edit_during_the_tasks_set_up_stops_it_too(project, lib):
    project.write("train.py", HIDDEN)
    state, log = ended(project, stages("true", GATE), edit=lib)
    assert (state, f"{lib} has changed since the job was submitted" in log) == ("FAILED", True), log


def test_mending_it_after_a_failure_needs_one_retry(project, lib):
    project.write("train.py", HIDDEN)
    lib.write_text("raise SystemExit(1)")
    run = stages("true")
    assert ended(project, run)[0] == "FAILED"
    lib.write_text("")
    run.retry()
    assert ended(project, run)[0] == "COMPLETED"


@pytest.mark.cluster
def test_an_edit_in_the_queue_stops_the_job_even_if_nothing_beside_it_is_old(project, lib):
    project.write("train.py", HIDDEN)
    job = expcompile.load({"launch": {"num_gpus": 0}, "slurm": {"hold": True, "time": "2m"}}).submit("slurm")
    lib.with_name("__about__.py").unlink()
    lib.write_text("print('new')")
    sh("scontrol", "release", job.job_id)
    project.until_state("FAILED", "COMPLETED")
    assert "has changed since the job was submitted" in job.stderr() + job.stdout()


def test_a_file_that_the_survey_gave_up_on_is_watched_too(project, monkeypatch):
    monkeypatch.setattr("expcompile.snapshot.code_files._PATIENCE", 3)
    for name in ("a.npy", "b.npy", "c.npy", "deep/other.npy"):
        project.write(f"big/{name}", "")
    lib = project.write("big/deep/lib.py", "print('old')")
    project.write("train.py", "import importlib\nimportlib.import_module('big.deep.lib')")
    state, log = ended(project, stages(GATE), edit=lib)
    assert (state, f"{lib} has changed since the job was submitted" in log) == ("FAILED", True), log


def test_code_that_the_job_brings_or_generates_is_no_edit(project, lib):
    folders = "(os.environ['LIB'] + end for end in ('', '-copy', '/.cache'))"
    program = f"import os, sys\nsys.path += {folders}\nimport copied, cached, written, by_a_tool, lib"
    temporary = """
import importlib.util, tempfile
for options in ({"prefix": "__autograph_"}, {"dir": os.environ["LIB"]}):
    with tempfile.NamedTemporaryFile(suffix=".py", **options) as file:
        os.utime(file.name, (2e9, 2e9))
        spec = importlib.util.spec_from_file_location("made", file.name)
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
"""
    project.write("train.py", program + temporary)
    (lib.parent / ".cache").mkdir()
    (lib.parent / ".cache/old.py").write_text("")
    first = """cd "$LIB"; mkdir ../lib-copy; touch ../lib-copy/copied.py .cache/cached.py
        python -c "open('written.py', 'w')"; echo '# Generated by protoc' >by_a_tool.py"""
    state, log = ended(project, stages(first, 'echo "print(\'pulled\')" >"$LIB/lib.py"'))
    assert (state, "pulled" in log.split()) == ("COMPLETED", True), log
