"""Each script in scripts/ runs on the lab as it is and as it was imported; the program must see no difference."""

import re
import sys
from pathlib import Path

import pytest
from container_image import image  # noqa: F401
from project import sample, sh, until

pytestmark = pytest.mark.cluster

SCRIPTS = sorted(path.stem for path in (Path(__file__).parent / "scripts").glob("*.sbatch"))
# Each of these starts PyTorch up to four times. staging_and_resume has torchrun on one node.
HEAVY = ["torchrun_head_node", "accelerate_two_nodes", "launcher_in_a_string", "old_launch"]
SCRIPTS = [name for name in SCRIPTS if name not in HEAVY] + sample(HEAVY, 4)
RANKS = {
    "torchrun_head_node": 2,
    "launcher_in_a_string": 4,
    "task_per_gpu": 4,
    "ranks_in_bash": 4,
    "spawn_per_node": 2,
    "array_of_seeds": 3,
    "array_lookup": 2,
    "staging_and_resume": 2,
    "old_launch": 2,
    "accelerate_two_nodes": 2,
    "loop_over_seeds": 8,
    "prepare_then_train": 2,
    "values_of_the_batch_shell": 2,
}
# What differs between any two jobs, or belongs to the shell, the rendezvous, the container runtime or expcompile.
INCIDENTAL = re.compile(
    r"_|SHLVL|OLDPWD|HOSTNAME|MASTER_(ADDR|PORT)|(EXPCOMPILE|TORCHELASTIC|PET|JOB|point|BASH_FUNC|__MODULES|PMI)_.*"
    r"|PYTHONUNBUFFERED|PYTHON_EXEC|SRUN_DEBUG|SLURMD?_.*|.*_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
    r"|(APPTAINER|SINGULARITY).*|PS1|PROMPT_COMMAND|ZE_AFFINITY_MASK"
)
FROM_SLURM = ("SLURM_JOB_NAME", "SLURM_JOB_NUM_NODES", "SLURM_CPUS_PER_TASK", "SLURM_ARRAY_TASK_ID")
ALSO_DIFFERENT = {
    "launcher_in_a_string": {"LAUNCHER"},  # exported only to be pasted into the command
}


@pytest.fixture
def site(project, monkeypatch, need):
    """What the scripts expect to find: modules, environments, folders and data."""
    need(program="modulecmd")
    for module in ("toolkit/1.0", "compiler/2.0"):
        name = module.partition("/")[0]
        project.write(f"modules/{module}", f"#%Module\nsetenv {name.upper()}_HOME /opt/{name}\n")
    for name in ("logs/.keep", "src/.keep", "shards/a.tar", "shards/b.tar"):
        project.write(name, "")
    project.write("envs/lab/conda-meta/history", "")
    project.write("site.sh", f"SITE_SCRATCH={project.path}/scratch\nexport SITE=lab\n")
    project.write(".venv/bin/activate", f"export VIRTUAL_ENV={project.path}/.venv\n")
    project.write("profile.sh", 'module() { eval "$(modulecmd bash "$@")"; }\nml() { module load "$@"; }\n')
    monkeypatch.setenv("BASH_ENV", str(project.path / "profile.sh"))
    monkeypatch.setenv("MODULEPATH", str(project.path / "modules"))
    monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(project.path / "mamba"))
    for name in ("OMP_NUM_THREADS", "PYTHONPATH", "LR"):
        monkeypatch.delenv(name, raising=False)
    return project


def run(project, script):
    """What each start of the program saw, and what Slurm gave the job."""
    for call in project.calls_folder.iterdir():
        call.unlink()
    job = sh("sbatch", "--parsable", script, cwd=project.path).stdout.strip()
    until(lambda: sh("squeue", "-hj", job, check=False).stdout == "", seconds=400)
    fields = dict(re.findall(r"(\S+?)=(\S*)", sh("scontrol", "show", "job", job).stdout))
    logs = "".join(path.read_text() for pattern in ("**/*.out", "**/*.err") for path in project.path.glob(pattern))
    assert fields["JobState"] == "COMPLETED", logs
    wanted = ("Partition", "TimeLimit", "NumNodes", "NumCPUs", "NumTasks", "CPUs/Task", "TRES", "AllocTRES", "MailType")
    return project.calls(), {key: fields.get(key) for key in wanted}


def seen(call, name):
    env = call["env"]
    variables = {key: text for key, text in env.items() if key in FROM_SLURM or not INCIDENTAL.fullmatch(key)}
    if "HEAD" in variables:  # which node is first differs between two jobs
        variables["HEAD"] = (
            variables["HEAD"] == sh("scontrol", "show", "hostnames", env["SLURM_JOB_NODELIST"]).stdout.split()[0]
        )
    if "-J" not in (text := Path(f"{name}.sbatch").read_text()) and "--job-name" not in text:
        variables["SLURM_JOB_NAME"] = variables["SLURM_JOB_NAME"].removesuffix(".sbatch")
    return {
        "argv": call["argv"],
        **{key: text for key, text in variables.items() if key not in ALSO_DIFFERENT.get(name, ())},
        "gpus": env.get("CUDA_VISIBLE_DEVICES", "").count(",") + ("CUDA_VISIBLE_DEVICES" in env),
        "program": Path(call["cwd"], call["program"]).resolve(),
        "cwd": call["cwd"],
        "python": Path(call["python"]).parent,
    }


def in_order(calls, name):
    return sorted((seen(call, name) for call in calls), key=lambda one: (one["argv"], one.get("RANK", "")))


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_program_sees_no_difference(site, need, request, name):
    text = (Path(__file__).parent / "scripts" / f"{name}.sbatch").read_text()
    for module in ("tree_sitter_bash", *re.findall("torch|accelerate", text)):
        need(module)
    if "micromamba" in text:
        need(program="micromamba")
    if "apptainer" in text:
        (site.path / "image").symlink_to(request.getfixturevalue("image"))
    site.write(f"{name}.sbatch", text.encode())
    original, resources = run(site, f"{name}.sbatch")

    site.quick("import", f"{name}.sbatch", "-o", "configs/imported.yaml")
    site.write("compiled.sh", site.quick("sbatch", "configs/imported.yaml").stdout.encode())
    imported, imported_resources = run(site, "compiled.sh")

    assert len(original) == RANKS.get(name, 1)
    for new, old in zip(in_order(imported, name), in_order(original, name), strict=True):
        assert {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)} == {}
    assert imported_resources == resources
    assert len({call["host"] for call in imported}) == len({call["host"] for call in original}) or "array" in name
    assert Path(original[0]["python"]).parent == Path(sys.executable).parent
