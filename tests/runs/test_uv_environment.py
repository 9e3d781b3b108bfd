"""`env.uv`, with the real uv and no network. The one dependency is a wheel that is written here."""

import json
import os
import subprocess
import zipfile
from pathlib import Path

import pytest
from project import sh

from expcompile import load
from expcompile.advice.check import check

# The project is its own build backend, so that nothing has to be downloaded.
BACKEND = """
import os, zipfile
def build_editable(folder, *args, **options):
    with zipfile.ZipFile(f"{folder}/own-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("own.pth", os.path.abspath("src"))
        wheel.writestr("own-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: own\\nVersion: 1\\n")
        wheel.writestr("own-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("own-1.dist-info/RECORD", "")
    return "own-1-py3-none-any.whl"
"""
PYPROJECT = """
[project]
name = "own"
version = "1"
requires-python = ">=3.8"
dependencies = ["dep==%s"]
optional-dependencies = {more = ["extra"]}
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[tool.uv]
no-index = true
find-links = ["wheels"]
"""
PROGRAM = """
import importlib.util, json, os, sys
import dep, own
seen = dict(prefix=sys.prefix, dep=dep.VERSION, own=own.SAYS, extra=bool(importlib.util.find_spec("extra")))
json.dump(seen, open(f"calls/{os.urandom(4).hex()}.json", "w"))
"""
FILE = "launch: {script: train.py, config_style: none, num_gpus: 0}\nenv: {uv: true}\n"


@pytest.fixture
def packaged(project, need, monkeypatch, tmp_path_factory):
    need(program="uv")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path_factory.mktemp("uv")))
    monkeypatch.setenv("UV_OFFLINE", "1")
    (project.path / "wheels").mkdir()
    for name, version in (("dep", 1), ("dep", 2), ("extra", 1)):
        with zipfile.ZipFile(f"wheels/{name}-{version}-py3-none-any.whl", "w") as wheel:
            info = f"{name}-{version}.dist-info"
            wheel.writestr(f"{name}.py", f"VERSION = {version}")
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
    files = {"backend.py": BACKEND, "pyproject.toml": PYPROJECT % 1, "train.py": PROGRAM, "cfg.yaml": FILE}
    for name, text in {**files, "src/own/__init__.py": "SAYS = 'as submitted'"}.items():
        project.write(name, text)
    sh("uv", "lock")
    return project


def environments():
    return [path.parent for path in Path.cwd().glob("outputs/.envs/*/pyvenv.cfg")]


def last_call(project):
    [file] = project.calls_folder.iterdir()
    seen = json.loads(file.read_text())
    file.unlink()
    return seen


def test_it_is_built_once_and_again_for_another_lock_file(packaged):
    assert check("cfg.yaml") == []
    assert "is not built yet" in packaged.quick("sbatch", "cfg.yaml").stderr
    assert environments() == []
    assert "building the environment" in packaged.cli("run", "cfg.yaml").stderr
    [first] = environments()
    assert last_call(packaged) == {"prefix": str(first), "dep": 1, "own": "as submitted", "extra": False}
    assert packaged.quick("sbatch", "cfg.yaml").stderr == ""

    packaged.write("pyproject.toml", PYPROJECT % 2)
    assert "--locked" in packaged.cli("run", "cfg.yaml", code=3).stderr
    assert environments() == [first]
    assert "building" not in packaged.quick("check", "cfg.yaml").stderr
    packaged.write("pyproject.toml", PYPROJECT % 1)
    assert "building" not in packaged.cli("run", "cfg.yaml", "launch.prefix=[uv,run]").stderr
    assert last_call(packaged)["prefix"] == str(first)

    packaged.write("pyproject.toml", PYPROJECT % 2)
    sh("uv", "lock")
    packaged.cli("run", "cfg.yaml", "env.uv={extras: [more]}", "--no-preflight")
    assert last_call(packaged).items() >= {"dep": 2, "extra": True}.items()
    assert len(environments()) == 2

    def orphans():
        listed = json.loads(packaged.quick("clean", "--orphans", "--json").stdout)
        return {Path(one["path"]): one["goes"] or one["kept_because"] for one in listed if one["kind"] == "environment"}

    [second] = set(environments()) - {first}
    os.utime(first, (1000, 1000)), os.utime(second, (2000, 2000))
    assert orphans() == {first: "", second: ""}  # runs need both
    packaged.quick("clean", "--state", "completed", "--yes")
    assert orphans() == {
        first: True,
        second: "it is the project's latest, which the next run or a printed script may use",
    }
    script = packaged.write("outputs/.submitit/environment-0.sh", f"source {first}/bin/activate")
    assert "executor()" in orphans()[first]
    script.unlink()
    packaged.quick("clean", "--orphans", "--yes")
    assert environments() == [second]


def test_without_a_lock_file_nothing_is_written_into_the_project(packaged):
    os.unlink("uv.lock")
    before = set(os.listdir())
    packaged.cli("run", "cfg.yaml", "env.uv={extras: [more]}")
    assert last_call(packaged).items() >= {"dep": 1, "own": "as submitted", "extra": True}.items()
    assert set(os.listdir()) - before <= {"outputs", "__pycache__"}


def test_modules_and_the_architecture_choose_the_environment(packaged, monkeypatch):
    def folder(*overrides):
        return load("cfg.yaml", overrides).plan.launch_plans[0].environment.set_up[-1].value

    plain = folder()
    assert folder("slurm.time=1h", "env.vars.A=1") == plain
    assert folder("env.modules=cuda/12") not in (plain, folder("env.modules=cuda/13"))
    monkeypatch.setattr(os, "uname", lambda real=os.uname(): os.uname_result((*real[:4], "riscv64")))  # noqa: B008
    assert folder() != plain


def test_it_is_built_with_the_modules_loaded(packaged, site_software, fake_command):
    site_software(modules=["cuda"])
    fake_command("uv", f'echo "$FROM_MODULE" >>{packaged.path}/seen; exec "$real" "$@"')
    packaged.cli("preflight", "cfg.yaml", "env.modules=cuda")
    assert Path("seen").read_text() == "cuda\n"


def test_two_commands_at_once_build_it_once(packaged, fake_command):
    os.mkfifo("gate")
    fake_command("uv", f'echo >>{packaged.path}/builds; read -r <{packaged.path}/gate; exec "$real" "$@"')
    first = packaged.start("preflight", "cfg.yaml", stderr=subprocess.DEVNULL)
    with open("gate", "w"):  # which opens once the first is building
        second = packaged.start("run", "cfg.yaml", stderr=subprocess.PIPE, text=True)
        assert "waiting for another command" in second.stderr.readline()
    assert "building" not in second.communicate()[1]
    assert (first.wait(), second.returncode, Path("builds").read_text()) == (0, 0, "\n")
    assert last_call(packaged)["dep"] == 1


def test_a_build_that_was_killed_is_made_again(packaged, fake_command):
    fake_command("uv", '"$real" "$@"; rm "$UV_PROJECT_ENVIRONMENT"/lib/*/site-packages/dep.py; kill -9 "$(<pid)"')
    doomed = subprocess.Popen(["bash", "-c", "echo $$ >pid; exec python -m expcompile run cfg.yaml"])
    assert (doomed.wait(), len(environments())) == (-9, 1)
    os.unlink("bin/uv")
    packaged.cli("run", "cfg.yaml")
    assert last_call(packaged)["dep"] == 1


def test_what_it_cannot_be_used_with(project, fake_command):
    (problem,) = check("cfg.yaml", text=FILE)
    assert "needs a pyproject.toml" in problem.message
    project.write("pyproject.toml", "")
    for other in ("env.venv=.", "env.container=docker://x"):
        assert [problem.code for problem in check("cfg.yaml", [other], text=FILE)] == ["conflict"]
    fake_command("uv", "echo no such package; exit 1")
    (problem,) = check("cfg.yaml", text=FILE, app=True)
    assert (problem.code, problem.at.line) == ("uv-build", 2)
    assert "no such package" in problem.message


@pytest.mark.cluster
def test_an_array_runs_the_submitted_code_and_leaves_the_environment_as_it_is(packaged):
    packaged.cli("submit", "cfg.yaml", "-m", "env.vars.SEED=1,2", "slurm.hold=true")
    [venv] = environments()
    before = {path: path.lstat().st_mtime_ns for path in venv.rglob("*")}
    packaged.write("src/own/__init__.py", "SAYS = 'edited'")
    record = json.loads((packaged.runs()[0] / "record.json").read_text())
    sh("scontrol", "release", record["attempts"][0]["jobs"][0]["id"])
    packaged.cli("wait")
    assert [(call["prefix"], call["own"]) for call in packaged.calls()] == [(str(venv), "as submitted")] * 2
    assert {path: path.lstat().st_mtime_ns for path in venv.rglob("*")} == before


def test_the_snapshot_keeps_the_lock_file_that_a_rerun_builds_from(project):
    project.write("pyproject.toml", "")
    project.write("uv.lock", "as submitted")
    run = load({"launch": {"command": ["true"], "num_gpus": 0}}).start("local", preflight=False)
    run.wait()
    project.write("uv.lock", "for other dependencies")
    [copy] = project.path.glob(f"outputs/.snapshots/*{project.path}/uv.lock")
    assert copy.read_text() == "as submitted"
