"""Lightning with four loggers, each in its usual place in the working folder."""

import argparse
import json

import lightning
import torch
from lightning.pytorch.loggers import CSVLogger, MLFlowLogger, TensorBoardLogger, WandbLogger

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
lr = parser.parse_args().lr


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def loss(self, batch, name):
        loss = (self.layer(batch) - 3 * batch).square().mean()
        self.log(name, loss)
        return loss

    def training_step(self, batch):
        return self.loss(batch, "train/loss")

    def validation_step(self, batch):
        self.loss(batch, "val/loss")

    def test_step(self, batch):
        self.loss(batch, "test/loss")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr, momentum=0.9)


torch.manual_seed(0)
data = torch.utils.data.DataLoader(torch.randn(16, 1), batch_size=4)
loggers = [CSVLogger(".", f"csv{lr}"), TensorBoardLogger("."), MLFlowLogger(save_dir="mlruns"), WandbLogger()]
trainer = lightning.Trainer(
    max_epochs=5, logger=loggers, log_every_n_steps=2, enable_checkpointing=False, enable_progress_bar=False
)
trainer.fit(model := Line(), data, data)
trainer.test(model, data)
csv, board, mlflow, wandb = loggers
told = {"csv": csv.log_dir, "tensorboard": board.log_dir, "mlflow": ["mlruns", mlflow.run_id]}
print("TOLD", json.dumps(told | {"wandb": [wandb.experiment.dir, wandb.experiment.summary._as_dict()]}))
wandb.experiment.finish()
