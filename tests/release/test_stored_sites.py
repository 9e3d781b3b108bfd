"""Site profiles of format 1, as the release's `site detect` and `site show` wrote them, still give the same request."""

from pathlib import Path

import pytest

SITES = Path(__file__).with_name("sites")
# The overrides, and lines of the script that the release made from them.
REQUESTS = {
    "detected": ("", ["--partition=gpu", "--gres=gpu:2", "--cpus-per-task=64"]),
    "own-lumi": ("", ["--account=project_465000001", "--partition=small-g", "--gpus-per-node=2", "--cpus-per-task=14"]),
    "shown-dcu": ("", ["--partition=k100ai", "--gres=dcu:2", "--cpus-per-task=128"]),
    "shown-jean-zay": ("slurm.constraint=h100 slurm.account=a@h100", ["--cpus-per-task=48", "--hint=nomultithread"]),
    "shown-juwels-booster": ("slurm.account=a", ["--partition=booster", "--gres=gpu:2", "--cpus-per-task=48"]),
    "shown-lumi": ("slurm.account=project_1", ["--partition=small-g", "--gpus-per-node=2", "--cpus-per-task=14"]),
    "shown-perlmutter": ("slurm.account=m1", ["--constraint=gpu", "--qos=shared", "--gpus-per-node=2"]),
}


@pytest.mark.parametrize("path", sorted(SITES.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_stored_profile_gives_the_same_request(project, path):
    overrides, options = REQUESTS[path.stem]
    project.write("e.yaml", "launch: {script: train.py, num_gpus: 2}\nslurm: {time: 1h}\n")
    script = project.quick("sbatch", "e.yaml", *overrides.split(), "--site", path).stdout.splitlines()
    assert [option for option in options if f"#SBATCH {option}" not in script] == []


def test_a_stored_profile_still_holds_its_limits(project):
    project.write("e.yaml", "launch: {script: train.py}\nslurm: {time: 1h, partition: debug}\n")
    assert "00:30:00" in project.quick("sbatch", "e.yaml", "--site", SITES / "detected.yaml", code=2).stderr
