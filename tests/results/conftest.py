import json
import tarfile
from pathlib import Path

import pytest

import expcompile

# A stand-in for any training: it writes the files that its config lists, in Python's usual way.
WRITER = """
import json, os, sys, time
job = json.loads(os.environ["JOB"])[sys.argv[1]]
for step in job:
    if isinstance(step, int):
        sys.exit(step)
    verb, path, text = step
    path = os.path.expandvars(path)
    if verb == "await":
        while not os.path.exists(path):
            time.sleep(0.02)
    elif verb == "print":
        print(text)
    else:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with open(path, verb) as file:
            file.write(text)
"""


@pytest.fixture
def start(project, monkeypatch):
    """`start({POINT: [(MODE, PATH, TEXT), ..., EXIT_STATUS]})` really runs a sweep over `p`, and waits for it."""
    project.write("writer.py", WRITER)
    monkeypatch.setenv("EXPCOMPILE_POLL_SECONDS", "0.05")

    def start(jobs, content=(), wait=True, **launch):
        monkeypatch.setenv("JOB", json.dumps(jobs))
        launch |= {"script": "writer.py", "config_style": "none", "args": ["${p}"], "num_gpus": 0}
        launch.setdefault("local", {"constrain_total": False})
        if len(jobs) > 1:
            launch["sweep"] = {"grid": {"p": list(jobs)}, **launch.get("sweep", {})}
        run = expcompile.load({"launch": launch, "p": next(iter(jobs)), **dict(content)}).start("local")
        if wait:
            run.wait()
        return run

    return start


@pytest.fixture
def finished(project):
    """`finished([(VALUES, STATE, CSV), ...])` gives a sweep's folder as its jobs would have left it, running none."""
    from expcompile.attempts import Attempt
    from expcompile.runs.folder import create_run
    from expcompile.script.record import plan_record

    def finished(points, overrides=(), **content):
        from expcompile.plan.sweep.planner import sweep_job_scripts
        from expcompile.plan.tasks import table

        launch = {"script": "train.py", "num_gpus": 0, "sweep": {"list": [values for values, _, _ in points]}}
        defaults = {key: 0 for values, _, _ in points for key in values if key[0] != "+"}
        path = project.write("sweep.yaml", json.dumps({"launch": launch, **defaults, **content}))
        plan = expcompile.load(path, list(overrides)).plan
        record = plan_record(plan, sweep_job_scripts(plan))._replace(attempts=[Attempt("slurm", 1, "host")])
        files = {"config.yaml": path.read_text(), "units.tsv": table(plan.tasks), "submit.sh": ""}
        for task, (_, state, text) in zip(plan.tasks, points, strict=True):
            status = (
                f"state={state}\nexit={int(state != 'COMPLETED')}\nfingerprint={task.fingerprint}\nstart=1\nend=2\n"
            )
            files |= {f"{task.folder}/status.txt": status, f"{task.folder}/metrics.csv": text}
        run = create_run(f"{project.path}/outputs/sweep", files, record)
        with run.lock():
            return run.folder

    return finished


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """By name, each folder that a real library wrote, with the values that its own reader gave."""
    found = {}
    for archive in (Path(__file__).parent / "recorded").glob("*.tar.xz"):
        folder = tmp_path_factory.mktemp("recorded")
        with tarfile.open(archive) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)
            files.extractall(folder)
        for name, expected in json.loads((folder / "expected.json").read_text())["folders"].items():
            found[f"{archive.name.partition('.')[0]}/{name}"] = folder / name, expected
    return found
