"""A function given to `executor()` runs the code that was submitted."""

import importlib
import sys

import pytest

import expcompile

GATE = "until [ -e go ]; do sleep 0.05; done"


@pytest.mark.parametrize(("snapshot", "first"), [(None, "old"), (False, "new")])
def test_a_function_gets_its_modules_as_they_were_at_each_submit(project, monkeypatch, snapshot, first):
    project.write("own_work.py", "def work():\n    import own_late\n    return own_late.SAID, __file__")
    project.write("own_late.py", "SAID = 'old'")
    monkeypatch.syspath_prepend(project.path)
    work = importlib.import_module("own_work").work
    monkeypatch.setitem(sys.modules, "own_work", sys.modules.pop("own_work"))  # so that it is forgotten afterwards
    settings = {"launch": {"num_gpus": 0, "snapshot": snapshot}, "env": {"setup": [GATE]}}
    executor = expcompile.load(settings).executor("local")
    jobs = [executor.submit(work)]
    project.write("own_late.py", "SAID = 'new'")
    jobs += [executor.submit(work)] if snapshot is None else []
    project.write("go", "")
    for job, said in zip(jobs, (first, "new"), strict=False):
        assert job.result() == (said, f"{project.path}/own_work.py")


def test_a_function_is_found_from_another_working_folder(project, monkeypatch):
    project.write("own_place.py", "import os\ndef place(): return os.getcwd()")
    monkeypatch.syspath_prepend(project.path)
    place = importlib.import_module("own_place").place
    monkeypatch.setitem(sys.modules, "own_place", sys.modules.pop("own_place"))
    executor = expcompile.load({"launch": {"num_gpus": 0, "workdir": "calls"}}).executor("local")
    assert executor.submit(place).result() == str(project.calls_folder)
