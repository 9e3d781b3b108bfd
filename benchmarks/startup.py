"""`expcompile sbatch` beside other ways to get one sbatch script, as whole processes.

This checkout and the last release are each copied to a folder and started alike, since the place on `sys.path` alone
makes a difference of 1%. A ratio is the median over the rounds, each of which runs every command once.
"""

import compileall
import importlib.util
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import rounds_of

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
# The release ends with os._exit, which skips Python's clean-up. This ends it as the checkout ends.
ORDINARY_EXIT = "import gc\nfrom expcompile.cli import main\nmain()\ngc.freeze()\n"
SMALL_FILES = {
    "train.py": "print('done')\n",
    "two-line.yaml": "name: small\nlaunch: {script: train.py}\n",
    "app.py": HYDRA_APP,
    "conf/config.yaml": "defaults: [model: small, _self_]\nlr: 0.1\n",
    "conf/model/small.yaml": "width: 64\n",
    "hydra-app.yaml": "name: app\nlaunch: {script: app.py}\nlr: 0.2\n",
}
ROUNDS = 100

file = UMA if UMA.exists() else ROOT / "demo_configs/two_nodes.yaml"
commands = {
    "submitit": [sys.executable, "-c", SUBMITIT],
    "bare Python": [sys.executable, "-c", "pass"],
}
for peer, module, code in (("simple-slurm", "simple_slurm", SIMPLE_SLURM), ("NeMo-Run", "nemo_run", NEMO_RUN)):
    if importlib.util.find_spec(module):
        commands[peer] = [sys.executable, "-c", code]
    else:
        print(f"{peer} is not installed, so it is not measured")
with tempfile.TemporaryDirectory() as scratch:
    ours, release, project = (Path(scratch, name) for name in ("checkout", "release", "project"))
    for name in ("expcompile", "templates"):
        shutil.copytree(ROOT / name, ours / name)
    release.mkdir()
    archive = f"git -C '{ROOT}' archive {RELEASE} expcompile templates | tar -x"
    subprocess.run(archive, shell=True, cwd=release, check=True)
    compileall.compile_dir(scratch, quiet=1)
    for name, text in SMALL_FILES.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    files = {file.name: file, "two-line.yaml": "two-line.yaml", "hydra-app.yaml": "hydra-app.yaml"}
    for folder in (ours, release):
        (folder / "start.py").write_text("from expcompile.cli import run_and_exit\nrun_and_exit()\n")
        for name, path in files.items():
            commands[f"{folder.name}, {name}"] = [sys.executable, folder / "start.py", "sbatch", path]
    (release / "exit.py").write_text(ORDINARY_EXIT)
    for name, path in files.items():
        commands[f"release, ordinary exit, {name}"] = [sys.executable, release / "exit.py", "sbatch", path]
    costs = rounds_of(commands, ROUNDS, cwd=project)


def ratio(name, peer):
    return statistics.median(one.seconds / other.seconds for one, other in zip(costs[name], costs[peer], strict=True))


print(f"One sbatch script, median of {ROUNDS}")
for name, found in costs.items():
    seconds, megabytes = statistics.median(cost.seconds for cost in found), max(cost.megabytes for cost in found)
    line = f"  {name:44}{seconds * 1000:6.0f} ms  {megabytes:4.0f} MB  {ratio(name, 'submitit'):5.2f} x submitit"
    for peer in ("release", "release, ordinary exit") if name.startswith("checkout") else ():
        line += f"  {ratio(name, name.replace('checkout', peer)):5.2f} x {peer}"
    print(line)
