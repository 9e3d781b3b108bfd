"""What every scheduler must do. A new one joins by its name."""

import json

import pytest
from project import until

import expcompile
from expcompile.runs.folder import RunFolder
from expcompile.schedulers import scheduler_named

pytestmark = pytest.mark.parametrize("name", ["local", pytest.param("slurm", marks=pytest.mark.cluster)])
# It fails, or else hangs with a child that leaves the process group and loses its parent.
PROGRAM = "[[ $1 != fail ]] || exit 7; setsid -f sleep 300; touch ready; sleep 300"


def test_submit_states_and_cancel(project, name):
    project.write("work.sh", PROGRAM)
    scheduler = scheduler_named(name)

    def submit(argument):
        launch = {"num_gpus": 0, "command": ["bash", "work.sh", argument], "snapshot": False}
        project.write(f"{argument}.yaml", json.dumps({"launch": launch}))
        return RunFolder(expcompile.load(f"{argument}.yaml").start(name, preflight=False).folder)

    def states():
        found = scheduler.states(runs, strict=True)
        return [found[run].overall.state for run in runs]

    runs = hanging, failing = submit("hang"), submit("fail")
    records = [(run.record, (run.path / "record.json").read_bytes()) for run in runs]
    until(lambda: (project.path / "ready").exists() and states() == ["RUNNING", "FAILED"])
    assert [task.exit_status for task in scheduler.states([failing], strict=False)[failing].tasks] == [7]
    assert "RUNNING" in project.quick("retry", "hang", code=2).stderr

    status = scheduler.states([hanging], strict=True)[hanging]
    scheduler.cancel(status, status.overall)
    until(lambda: states() == ["CANCELLED", "FAILED"])
    assert project.processes() == []
    assert [(run.record, (run.path / "record.json").read_bytes()) for run in runs] == records
