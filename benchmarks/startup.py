"""`expcompile sbatch` beside other ways to get one sbatch script, as whole processes."""

import compileall
import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import side_by_side

ROOT = Path(__file__).resolve().parent.parent
UMA = ROOT.parent / "shared/configs/uma/demo/configs/oc20_ef_16dcu.yaml"

RELEASE = "3c51a962987a8f2dfcbd0542dc9dab8ac91edb9a"

SUBMITIT = """
import submitit
executor = submitit.SlurmExecutor("logs")
executor.update_parameters(partition="k100ai", nodes=2, gres="dcu:8", cpus_per_task=128, time=2880)
print(executor._make_submission_file_text("torchrun train.py", "id"))
"""
SIMPLE_SLURM = """
from simple_slurm import Slurm
job = Slurm(partition="k100ai", nodes=2, gres="dcu:8", cpus_per_task=128, time="48:00:00")
job.add_cmd("srun torchrun train.py")
print(job)
"""
NEMO_RUN = """
from nemo_run import LocalTunnel, SlurmExecutor
from nemo_run.core.execution.slurm import SlurmBatchRequest
executor = SlurmExecutor(
    account="a", partition="k100ai", nodes=2, gres="dcu:8", cpus_per_task=128, time="48:00:00",
    tunnel=LocalTunnel(job_dir="logs"),
)
request = SlurmBatchRequest(
    launch_cmd=["sbatch"], jobs=["id"], command_groups=[["torchrun train.py"]], executor=executor, max_retries=0,
    extra_env={},
)
print(request.materialize())
"""
HYDRA_APP = """
import hydra
@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(config): ...
"""
SMALL_FILES = {
    "train.py": "print('done')\n",
    "two-line.yaml": "name: small\nlaunch: {script: train.py}\n",
    "app.py": HYDRA_APP,
    "conf/config.yaml": "defaults: [model: small, _self_]\nlr: 0.1\n",
    "conf/model/small.yaml": "width: 64\n",
    "hydra-app.yaml": "name: app\nlaunch: {script: app.py}\nlr: 0.2\n",
}
ROUNDS = 40

file = UMA if UMA.exists() else ROOT / "demo_configs/two_nodes.yaml"
commands = {
    "submitit": [sys.executable, "-c", SUBMITIT],
    "expcompile": [Path(sys.executable).with_name("expcompile"), "sbatch", file],
    "bare Python": [sys.executable, "-c", "pass"],
}
for peer, module, code in (("simple-slurm", "simple_slurm", SIMPLE_SLURM), ("NeMo-Run", "nemo_run", NEMO_RUN)):
    if importlib.util.find_spec(module):
        commands[peer] = [sys.executable, "-c", code]
    else:
        print(f"{peer} is not installed, so it is not measured")
with tempfile.TemporaryDirectory() as scratch:
    # As the installed command starts, but from the last release's files.
    subprocess.run(
        f"git -C '{ROOT}' archive {RELEASE} expcompile templates | tar -x", shell=True, cwd=scratch, check=True
    )
    compileall.compile_dir(scratch, quiet=1)
    start = Path(scratch, "start.py")
    start.write_text("from expcompile.cli import run_and_exit\nrun_and_exit()\n")
    commands["last release"] = [sys.executable, start, "sbatch", file]
    for name, text in SMALL_FILES.items():
        path = Path(scratch, "project", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    for name in ("two-line.yaml", "hydra-app.yaml"):
        for version in ("expcompile", "last release"):
            commands[f"{version}, {name}"] = [*commands[version][:-1], name]
    costs = side_by_side(commands, ROUNDS, cwd=Path(scratch, "project"))
print(f"One sbatch script ({file.name}, unless another is named), median of {ROUNDS}")
for name, cost in costs.items():
    ratio = cost.seconds / costs["submitit"].seconds
    print(f"  {name:30}{cost.seconds * 1000:6.0f} ms  {ratio:5.2f} x submitit  {cost.megabytes:4.0f} MB")
