"""The environment that the file names is the one that runs, whatever was active at submission."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from project import sh

WHICH = "launch: {command: [bash, -c, 'command -v python'], num_gpus: 0}\n"


@pytest.mark.parametrize("active", ["base", "chem"])
@pytest.mark.slow
def test_the_named_conda_environment_beats_a_venv_on_top_of_an_active_one(project, site_software, monkeypatch, active):
    site_software(["chem"])
    monkeypatch.setenv("CONDA_AUTO_ACTIVATE", str(active == "base"))  # conda's hook activates it by default
    python = project.write("envs/chem/bin/python", "#!/bin/sh\n", executable=True)
    sh(sys.executable, "-m", "venv", "--without-pip", "on_top")
    project.write("e.yaml", WHICH + "env: {conda_env: chem}")
    project.write("job.sh", project.quick("script", "e.yaml").stdout.encode())
    choose = "" if active == "base" else f"conda activate {active};"
    shell = f'eval "$(conda shell.bash hook)"; {choose} [[ $CONDA_DEFAULT_ENV == {active} ]]\n'
    shell += "source on_top/bin/activate; bash job.sh"
    assert sh("bash", "-ec", shell).stdout == f"{python}\n"


def test_a_venv_that_was_copied_runs_its_own_python(project):
    sh(sys.executable, "-m", "venv", "--without-pip", "first")
    shutil.copytree("first", "second", symlinks=True)
    project.write("e.yaml", WHICH + "env: {venv: second}")
    assert project.cli("run", "e.yaml").stdout == f"{project.path}/second/bin/python\n"


@pytest.fixture
def lmod(project, monkeypatch, need):
    """Runs a command in a shell that has real Lmod, after loading some modules there."""
    need(program="lmod")
    for name in [name for name in os.environ if name.startswith("BASH_FUNC_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(project.path))
    monkeypatch.setenv("MODULEPATH", str(project.path / "modules"))
    project.write("modules/cuda/12.4.lua", 'setenv("CUDA_HOME", "/cuda/12.4")\nLmodMessage("CUDA needs a GPU node")')
    project.write("modules/old/1.lua", 'LmodError("old/1 was withdrawn")')
    project.write("e.yaml", "launch: {command: [printenv, CUDA_HOME], num_gpus: 0}")
    init = Path(shutil.which("lmod")).resolve().parents[1] / "init" / "bash"

    def run(module, before=":"):
        project.write("job.sh", project.quick("script", "e.yaml", f"env.modules={module}").stdout.encode())
        return sh("bash", "-c", f"source {init}; {before}; bash job.sh", check=False)

    return run


@pytest.mark.parametrize("before", [":", "module load cuda/12.4", "export -nf module"])
def test_lmod_loads_a_short_version_that_prints_a_note(lmod, before):
    done = lmod("cuda/12", before)
    assert (done.returncode, done.stdout) == (0, "/cuda/12.4\n")


@pytest.mark.parametrize("module", ["cuda/11", "old"])
def test_what_lmod_refuses_stops_the_job(lmod, module):
    done = lmod(module)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"cannot load the module {module}" in done.stderr


@pytest.mark.cluster
@pytest.mark.parametrize(("options", "count"), [("gpus_per_task: 1", 1), ("time: 5m", 2)])
def test_hip_s_mask_is_no_longer_than_rocr_s(project, options, count):
    launch = "launch: {script: train.py, device: rocm, launcher: srun, num_gpus: 2}"
    project.write("e.yaml", f"{launch}\nslurm: {{{options}}}")
    project.cli("submit", "e.yaml", "--wait")
    masks = [(call["env"]["HIP_VISIBLE_DEVICES"], call["env"]["ROCR_VISIBLE_DEVICES"]) for call in project.calls()]
    assert [(hip, len(rocr.split(","))) for hip, rocr in masks] == [("0,1"[: 2 * count - 1], count)] * 2


def test_the_options_of_the_newest_sbatch_are_known(project):
    project.write("e.yaml", "launch: {script: train.py}\nslurm: {resources: 'flat:2', mem_update: 20@5, runtime: oci}")
    script = project.quick("sbatch", "e.yaml").stdout
    assert all(f"#SBATCH --{option}\n" in script for option in ("resources=flat:2", "mem-update=20@5", "runtime=oci"))


@pytest.mark.parametrize("command", ["sbatch", "script"])
@pytest.mark.parametrize("line", ["export N=$((8 / GPUS))", "export N=${GPUS + 1}", "list[-9]=1"])
def test_an_error_in_an_expansion_ends_the_job_on_any_line_of_the_set_up(project, command, line):
    project.write("e.yaml", f'{WHICH}env: {{setup: "GPUS=0\\n{line}\\nexport LAST=1 # no newline"}}')
    done = sh("bash", project.write("job.sh", project.quick(command, "e.yaml").stdout.encode()), check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert project.status()["detail"].startswith("env.setup failed")


@pytest.mark.parametrize(
    "lines",
    [
        ["X=1", "shopt -s nullglob", "echo ran"],
        ["shopt -s extglob", "case a in @(a|b)) echo ran ;; esac"],
    ],
)
def test_an_error_in_an_expansion_ends_a_block_that_sets_options_too(project, lines):
    project.write("e.yaml", f"{WHICH}env: {{setup: {json.dumps(chr(10).join([*lines, 'N=$((8 / 0))', 'LAST=1']))}}}")
    done = sh("bash", project.write("job.sh", project.quick("script", "e.yaml").stdout.encode()), check=False)
    assert (done.returncode, done.stdout) == (1, "ran\n")
