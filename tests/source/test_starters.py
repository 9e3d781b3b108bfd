"""The file that `init` writes is right for one process, for several nodes and for a sweep."""

import json

import pytest
import yaml

from expcompile.advice.check import check

MODEL = """
import json, os, lightning, torch
from lightning.pytorch.cli import LightningCLI

class Model(lightning.LightningModule):
    def __init__(self, shuffle: bool = True, options: dict | None = None):
        super().__init__()
        self.weight, self.given = torch.nn.Parameter(torch.zeros(())), [shuffle, options]
    def training_step(self, batch):
        return self.weight * (self.global_rank + 1)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)
    def train_dataloader(self):
        return [0]
    def on_train_end(self):
        with open(f"rank{self.global_rank}.json", "w") as file:
            cluster = type(self.trainer.strategy.cluster_environment).__name__
            json.dump([self.weight.item(), cluster, self.trainer.default_root_dir, *self.given], file)
"""
PLAIN = "import lightning as L\nL.Trainer({}).fit(model)"
OPTIONS = (
    "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('--num-gpus', type=int, default=8)\n"
)
STARTERS = {
    "plain": (PLAIN.format(""), "PL_TRAINER_NUM_NODES: ${launch.num_nodes}"),
    "options": (OPTIONS + PLAIN.format("devices=args.num_gpus"), "\nnum-gpus: ${launch.procs_per_node}"),
    "fixed": (PLAIN.format("devices=2, accelerator='cpu'"), "procs_per_node: 2"),
    "fabric": ("from lightning.fabric import Fabric\nFabric().launch()", "LT_DEVICES: ${launch.procs_per_node}"),
    "cli": (MODEL + "LightningCLI(Model)", "args: [fit]"),
    "trainer": (
        "from trl import SFTConfig, SFTTrainer, TrlParser\nTrlParser(SFTConfig)\nSFTTrainer().train()",
        "output_dir: ${EXPCOMPILE_RUN_DIR}/checkpoints",
    ),
}


@pytest.fixture(autouse=True)
def no_environment(monkeypatch):
    for name in ("CONDA_DEFAULT_ENV", "VIRTUAL_ENV", "LOADEDMODULES"):
        monkeypatch.delenv(name, raising=False)


def problems(*overrides, **options):
    return [str(p) for p in check("experiment.yaml", overrides, **options) if p.code != "missing-program"]


@pytest.mark.parametrize("case", STARTERS)
def test_a_starter_needs_no_change_for_more_nodes_or_a_sweep(project, case):
    source, line = STARTERS[case]
    project.write("train.py", source)
    project.quick("init")
    assert line in (project.path / "experiment.yaml").read_text()
    assert problems() == problems("launch.num_nodes=2") == problems("env.vars.SEED=1,2", multirun=True) == []


@pytest.mark.hydra
def test_a_count_that_a_hydra_apps_config_leaves_out_is_tied_too(project):
    project.add_recorder("train.py", "hydra_recorder.py")
    project.write("conf/config.yaml", "fit: {trainer: {_target_: lightning.pytorch.Trainer, accelerator: cpu}}")
    project.quick("init")
    config = yaml.safe_load(project.quick("hydra-config", "experiment.yaml", "launch.num_nodes=2", "--compose").stdout)
    assert (config["fit"]["trainer"]["num_nodes"], config["fit"]["trainer"]["devices"]) == (2, 1)


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("last_line", "values", "given", "launcher", "nodes"),
    [
        ("lightning.Trainer(max_steps=1, accelerator='cpu').fit(Model())", "", [True, None], "torchrun", 2),
        (
            "LightningCLI(Model, trainer_defaults={'accelerator': 'cpu', 'max_steps': 1})",
            "model: {shuffle: false, options: {floor: 1e-6}}",
            [False, {"floor": 1e-6}],
            "srun",
            1,
        ),
    ],
    ids=["plain", "cli"],
)
@pytest.mark.slow
def test_real_lightning_is_one_training_on_two_ranks(project, need, last_line, values, given, launcher, nodes):
    """test_real_trainings.py has srun on two nodes."""
    need("lightning")
    need("jsonargparse")
    project.write("train.py", (MODEL if values else MODEL.replace("from lightning.pytorch.cli", "# ")) + last_line)
    project.quick("init")
    project.write("experiment.yaml", (project.path / "experiment.yaml").read_text() + values)
    size = f"launch.num_nodes={nodes}", f"launch.procs_per_node={2 // nodes}"
    assert "warning" not in project.cli("submit", "experiment.yaml", f"launch.launcher={launcher}", *size).stderr
    assert project.until_state("COMPLETED", "FAILED")["state"] == "COMPLETED", project.cli("logs").stdout
    cluster = "SLURMEnvironment" if launcher == "srun" else "TorchElasticEnvironment"
    for rank in range(2):
        wanted = [-1.5, cluster, f"{project.runs()[0]}/checkpoints", *given]  # minus the mean of the ranks' gradients
        assert json.loads((project.path / f"rank{rank}.json").read_text()) == wanted
