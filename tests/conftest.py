import fcntl
import gc
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from project import LAB, ROOT, SHARED, Project, new_cache


def pytest_configure(config):
    gc.set_threshold(100_000)  # Hydra makes many small objects, and each full collection visits all of pytest's
    # Under nohup, `&` or perf these are ignored. Children inherit that, but not a handler.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR2):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """Tests that share the lab go first. Those that need it alone are spread among the ones that do not need it."""
    for item in items:
        if item.get_closest_marker("browser"):  # one worker takes the whole file, and starts its browser once
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    items.sort(key=lambda item: not item.get_closest_marker("slow"))  # so that no long test is the last to start
    alone = [item for item in items if item.get_closest_marker("disruptive")]
    sharing = [item for item in items if item.get_closest_marker("cluster") and item not in alone]
    others = [item for item in items if not item.get_closest_marker("cluster")]
    for number, item in enumerate(alone):
        others.insert(number * len(others) // (len(alone) + 1), item)
    items[:] = sharing + others


def unavailable(reason):
    """What is a skip on a laptop is a failure in CI, which installs everything."""
    if os.environ.get("EXPCOMPILE_TEST_EVERYTHING"):
        pytest.fail(f"must not skip in CI: {reason}")
    pytest.skip(reason)


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path_factory):
    """Keeps the tester's own settings, job and cluster out of the tests."""
    for name in list(os.environ):
        is_ours = name.startswith("EXPCOMPILE_") and not name.startswith("EXPCOMPILE_TEST")
        if is_ours or name.startswith(("SLURM", "SBATCH_", "VIRTUAL_ENV")) or name.endswith("_VISIBLE_DEVICES"):
            monkeypatch.delenv(name)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # expcompile is started hundreds of times
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    monkeypatch.setenv("EXPCOMPILE_SKIP_CHECKS", "dry-start")  # many tests submit a program that is meant to fail
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.setenv("EXPCOMPILE_LOCK_DIR", str(home))
    monkeypatch.setenv("EXPCOMPILE_PROC", str(home))  # or a local sweep would wait for the load of the other tests
    monkeypatch.setenv("EXPCOMPILE_SITE_PATH", str(home / "sites"))
    monkeypatch.setenv("SLURM_CONF", os.devnull)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture(autouse=True)
def lab(request, own_environment, monkeypatch):
    """For tests marked `cluster`. They share the lab, except that a `disruptive` one has it to itself."""
    if not request.node.get_closest_marker("cluster"):
        yield None
        return
    if not (shutil.which("sbatch") and (LAB / "slurm.conf").exists()):
        unavailable("no Slurm lab here; start one with `tests/slurm-lab up`")
    monkeypatch.setenv("SLURM_CONF", str(LAB / "slurm.conf"))
    alone = request.node.get_closest_marker("disruptive")
    with open(f"{LAB}.queue", "a") as queue, open(f"{LAB}.users", "a") as users:
        fcntl.flock(queue, fcntl.LOCK_EX)  # so that a steady flow of sharers cannot starve the other kind
        fcntl.flock(users, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        fcntl.flock(queue, fcntl.LOCK_UN)
        folder = str(request.getfixturevalue("tmp_path"))
        yield LAB
        jobs = subprocess.run(["squeue", "-ho", "%F %Z"], capture_output=True, text=True).stdout.splitlines()
        if left := {line.split()[0] for line in jobs if f"{line.partition(' ')[2]}/".startswith(f"{folder}/")}:
            subprocess.run(["scancel", *left])


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty project, which is the current folder, with the recording program as train.py."""
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


@pytest.fixture
def dry_start(own_environment, monkeypatch, tmp_path_factory):
    """Leaves the dry start on, as it is for users."""
    monkeypatch.delenv("EXPCOMPILE_SKIP_CHECKS")
    monkeypatch.setenv("XDG_CACHE_HOME", new_cache(tmp_path_factory))


@pytest.fixture
def need():
    """`need("torch")` or `need(program="shellcheck")` skips without it, or fails in CI."""

    def need(module=None, program=None):
        import importlib.util

        if (module and not importlib.util.find_spec(module)) or (program and not shutil.which(program)):
            unavailable(f"{module or program} is not installed")

    return need


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("../shared, with other people's configs, is not beside this checkout")
    return SHARED


@pytest.fixture
def site_software(project, monkeypatch, need):
    """Real conda and real Environment Modules, with empty environments and modules that mark the job."""
    need(program="conda")
    need(program="modulecmd")
    monkeypatch.setenv("CONDA_ENVS_PATH", str(project.path / "envs"))
    monkeypatch.setenv("CONDA_AUTO_ACTIVATE", "false")  # activating `base` first is one more start of conda
    monkeypatch.setenv("MODULEPATH", str(project.path / "modules"))
    for name in [
        name for name in os.environ if name.startswith(("BASH_FUNC_", "CONDA_PREFIX", "CONDA_SHLVL", "MAMBA_"))
    ]:
        monkeypatch.delenv(name)

    def install(conda_envs=(), modules=()):
        for name in conda_envs:
            project.write(f"envs/{name}/conda-meta/history", "")
        for name in modules:
            project.write(f"modules/{name}", f"#%Module\nsetenv FROM_MODULE {name}\n")

    return install


@pytest.fixture
def fake_command(project, monkeypatch):
    """Puts a bash script before a real command on the PATH, to inject a fault. It finds that one in $real."""

    def install(name, body):
        real = shutil.which(name, path=os.environ["PATH"].replace(f"{project.path}/bin", ""))
        project.write(f"bin/{name}", f"#!/bin/bash\nreal={real}\n{body}\n".encode(), executable=True)
        monkeypatch.setenv("PATH", f"{project.path}/bin:{os.environ['PATH']}")

    return install


@pytest.fixture
def gpus(project, monkeypatch):
    """`gpus("FREE TOTAL UTIL", ...)` sets what a stand-in nvidia-smi reads."""
    monkeypatch.setenv("PATH", f"{ROOT / 'tests/stand_ins'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("STAND_IN_GPUS", str(project.path / "gpus"))
    monkeypatch.setenv("EXPCOMPILE_POLL_SECONDS", "0.05")

    def read_as(*readings):
        project.write("gpus.new", "".join(f"{index} {reading}\n" for index, reading in enumerate(readings)))
        os.replace(project.path / "gpus.new", project.path / "gpus")

    return read_as
