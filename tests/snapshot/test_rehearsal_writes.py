"""What a rehearsal's Python writes, renames or removes in its copy does not reach the project."""

import sys

import pytest
from project import sh

from expcompile.snapshot.store import Sources, surveyed, take

REAL = dict.fromkeys(("model.pt", "notes.log", "models/a/best.pt", "models/old.pt", "tmp/x", "data/in.bin"), "real")


def rehearse(project, monkeypatch, code):
    for name, text in REAL.items():
        project.write(name, text).chmod(0o600)
    program = project.write("step.py", code)
    here = [str(project.path)]
    take(snapshot := surveyed(Sources(here, here, [], [str(program)], []), f"{project.path}/outputs/.snapshots"))
    monkeypatch.setenv("EXPCOMPILE_REHEARSAL", "output")
    monkeypatch.setenv("PYTHONPATH", f"{snapshot.copy}/.expcompile")
    sh(sys.executable, f"{snapshot.copy}{program}", cwd=f"{snapshot.copy}{project.path}")
    files = (path for path in project.path.rglob("*") if path.is_file() and path != program)
    found = {str(path.relative_to(project.path)): path for path in files}
    assert {
        n: p.read_bytes().decode("latin1") for n, p in found.items() if not n.startswith(("outputs", "train"))
    } == REAL


@pytest.mark.each_python
def test_files_and_folders_that_exist_already(project, monkeypatch):
    code = """
        import os, pathlib, shutil, sqlite3
        here = pathlib.Path(__file__).parent
        for name in ("model.pt", "models/a/best.pt", here / "models/new.pt", "data/cache.bin"):
            pathlib.Path(name).write_text("rehearsed")
            assert open(name).read() == "rehearsed"
        with open("notes.log", "a") as log:
            log.write("+")
        assert open("notes.log").read() == "real+" and open("data/in.bin").read() == "real"
        assert os.stat("notes.log").st_mode & 0o077 == 0
        assert sorted(name for _, _, names in os.walk("models") for name in names) == ["best.pt", "new.pt", "old.pt"]
        os.rename(here / "models/old.pt", "models/older.pt")
        os.remove(here / "models/older.pt")
        os.remove(here / "data/in.bin")
        shutil.rmtree(here / "tmp")
        shutil.rmtree("models")
        os.makedirs("tmp/deep")
        sqlite3.connect("data/runs.db").execute("create table runs (id)")
        """
    rehearse(project, monkeypatch, code)


def test_a_module_that_makes_its_attributes_on_demand_is_asked_for_none(project, monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    (folder / "lazy.py").write_text("def __getattr__(name):\n    return {}[name]")
    rehearse(project, monkeypatch, f"import sys\nsys.path.append({str(folder)!r})\nimport lazy")


@pytest.mark.slow
def test_torch_save_which_opens_its_file_by_itself(project, monkeypatch, need):
    need("torch")
    code = (
        "import torch\ntorch.save(1, 'models/old.pt'), torch.save(2, f='model.pt')\nassert torch.load('model.pt') == 2"
    )
    rehearse(project, monkeypatch, code)
