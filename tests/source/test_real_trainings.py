"""From `init` to the end of a real training, on two nodes of the lab."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from project import sh, until

HERE = Path(__file__).parent
pytestmark = [pytest.mark.cluster, pytest.mark.slow, pytest.mark.usefixtures("dry_start")]


@pytest.fixture(autouse=True)
def this_environment(monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    monkeypatch.delenv("LOADEDMODULES", raising=False)


def rows(path):
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def release_after_editing(project, *files):
    """Gives the ids of the held jobs."""
    for file in files:
        project.write(file, "this was edited while the job was queued")
    listed = (line.split(maxsplit=1) for line in sh("squeue", "-rho", "%i %Z").stdout.splitlines())
    jobs = [job for job, folder in listed if Path(folder).is_relative_to(project.path)]
    sh("scontrol", "release", ",".join(jobs))
    return jobs


def while_it_lives(project, condition):
    until(lambda: condition() or project.status()["state"] in ("FAILED", "COMPLETED"), 400)
    assert condition(), project.cli("logs").stdout


def warn_of_the_time_limit(job):
    sh("scancel", "--batch", "--signal=USR1", job)


def assert_completed(project):
    until(lambda: project.status()["state"] in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"), 400)
    assert project.status()["state"] == "COMPLETED", project.cli("logs").stdout


def test_lightning_hydra_template_is_one_training_on_the_code_that_was_submitted(project, shared, need):
    for module in ("lightning", "rootutils", "rich"):
        need(module)
    (project.path / "train.py").unlink()
    shutil.copytree(
        shared / "hydra-trees/lightning-hydra-template", project.path, dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    shutil.copy(HERE / "made_up_data.py", project.path / "src/data/mnist_datamodule.py")
    project.write("data/digits.json", json.dumps([[i / 16, i % 10] for i in range(16)]))
    project.quick("init")
    words = ["submit", "experiment.yaml", "launch.num_nodes=2", "launch.requeue=true", "slurm.hold=true"]
    # The template's checkpoints hold its network as an object, which PyTorch loads only when told to.
    words += ["trainer.max_epochs=3", "env.vars.TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1"]
    assert "  launch:\n    launcher: srun\n" in project.quick(*words, code=2).stderr
    assert "warning" not in project.cli(*words, "launch.launcher=srun").stderr

    (job,) = release_after_editing(project, "src/train.py", "src/models/mnist_module.py", "configs/model/mnist.yaml")
    (run,) = project.runs()
    notes = [run / f"batches{rank}.txt" for rank in range(2)]
    while_it_lives(project, lambda: all(len(rows(path)) == 3 for path in notes))
    warn_of_the_time_limit(job)
    assert_completed(project)

    first, second = map(rows, notes)
    assert [row[:4] for row in first] == [row[:4] for row in second], "the ranks hold the same weights at each step"
    assert first[0][4] != second[0][4]
    assert [" ".join(row[:3]) for row in first] == ["0 0 2", "0 1 2", "0 2 2", "1 2 2", "1 3 2", "1 4 2", "1 5 2"]
    assert first[2][3] == first[3][3] != first[0][3], "the restart has the weights that were saved"


def test_a_trainer_sweep_over_a_switch_saves_the_arguments_of_the_file(project, need):
    need("transformers")
    shutil.copy(HERE / "tiny_trainer.py", project.path / "train.py")
    project.quick("init")
    values = """
max_steps: 4
per_device_train_batch_size: 2
save_strategy: no
enable_jit_checkpoint: true
remove_unused_columns: true
dataloader_pin_memory: false
tf32: false
lr_scheduler_type: cosine_with_min_lr
lr_scheduler_kwargs: {min_lr: 1e-6}
label_names: [labels]
"""
    project.write("experiment.yaml", (project.path / "experiment.yaml").read_text().replace('"???"', "8") + values)
    size = ["launch.num_nodes=2", "launch.num_gpus=0", "launch.requeue=true", "slurm.hold=true"]
    assert (
        "warning"
        not in project.cli("submit", "experiment.yaml", *size, "-m", "remove_unused_columns=true,false").stderr
    )

    jobs = release_after_editing(project, "train.py")
    points = {point["label"]: project.path / point["folder"] / "checkpoints" for point in project.status()["units"]}
    waiting = points["remove_unused_columns=false"]
    while_it_lives(project, lambda: all(len(rows(waiting / f"steps{rank}.txt")) == 2 for rank in range(2)))
    warn_of_the_time_limit(max(jobs))
    assert_completed(project)

    wanted = yaml.safe_load(values.replace(": no", ': "no"').replace("1e-6", "1.0e-6"))
    for switch in (True, False):
        folder = points[f"remove_unused_columns={str(switch).lower()}"]
        saved = json.loads((folder / "arguments0.json").read_text())
        assert {key: saved[key] for key in wanted} == wanted | {"remove_unused_columns": switch}
        first, second = (rows(folder / f"steps{rank}.txt") for rank in range(2))
        assert first == second, "the ranks hold the same weights at each step"
        assert {row[2] for row in first} == {"2"}
        last_start = [row[:2] for row in first if row[0] == first[-1][0]]
        assert last_start == ([["0", step] for step in "1234"] if switch else [["1", "3"], ["1", "4"]])
