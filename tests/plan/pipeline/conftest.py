import json
import shutil
from pathlib import Path

import pytest
from project import sh, until

# The stages of dataset.yaml: `prepare` makes its file, and the workers that the file `failing` lists fail.
DATASET_STAGES = """
import pathlib
argv = sys.argv
if argv[0].endswith("prepare.py"):
    pathlib.Path(argv[2], "cases.jsonl").parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(argv[2], "cases.jsonl").write_text("{}")
elif argv[0].endswith("build.py"):
    print("building shard", argv[4])
    if os.path.exists("failing") and argv[4] in open("failing").read().split():
        sys.exit(f"shard {argv[4]} is corrupt")
"""


class Runner:
    """Runs a pipeline in one of its three ways: `local`, as `one_script`, or as `chained` jobs."""

    def __init__(self, project, way):
        self.project, self.way = project, way

    def run(self, *words, succeeds=True):
        """All that the user is shown."""
        if self.way == "one_script":
            job = self.project.sbatch(*words)
            until(lambda: not sh("squeue", "-hj", job, check=False).stdout)  # `sbatch --wait` looks too seldom
            done = self.project.quick("wait", job, code=None)
            shown = next(self.project.path.glob(f"*-{job}.out")).read_text()
        else:
            done = self.project.cli(*(["run"] if self.way == "local" else ["submit", "--wait"]), *words, code=None)
            shown = done.stdout + done.stderr
        assert (done.returncode == 0) == succeeds, shown + done.stderr
        return shown

    def states(self):
        return {unit["label"]: unit["state"] for unit in self.project.status()["units"]}


WAYS = ["local", *(pytest.param(way, marks=pytest.mark.cluster) for way in ("one_script", "chained"))]


@pytest.fixture(params=WAYS)
def anywhere(request, project):
    return Runner(project, request.param)


@pytest.fixture
def runner(project):
    return lambda way: Runner(project, way)


@pytest.fixture
def dataset(project, monkeypatch):
    """A project with dataset.yaml, whose four programs note their calls. Gives the calls since the last look."""
    shutil.copy(Path(__file__).with_name("dataset.yaml"), project.path)
    for stage in ("prepare", "build", "merge", "validate"):
        project.add_recorder(f"scripts/{stage}.py")
    project.write("checkpoints/teacher.pt", "weights")
    monkeypatch.setenv("THEN", DATASET_STAGES)

    def new_calls():
        calls = {}
        for path in sorted(project.calls_folder.glob("*.json")):
            call = json.loads(path.read_text())
            name = Path(call["program"]).stem + call["env"].get("EXPCOMPILE_WORKER_ID", "")
            assert name not in calls, f"{name} ran twice"
            calls[name] = call
            path.unlink()
        return calls

    return new_calls
