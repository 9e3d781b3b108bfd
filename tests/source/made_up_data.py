"""Stands in for lightning-hydra-template's MNIST. It notes each batch, and the job's first start waits in epoch 1."""

import json
import os
import socket
import time

import lightning
import torch


class MNISTDataModule(lightning.LightningDataModule):
    def __init__(self, data_dir, **settings):
        super().__init__()
        self.data_dir = data_dir

    def train_dataloader(self):
        with open(f"{self.data_dir}/digits.json") as file:
            pictures = [(torch.full((1, 28, 28), shade), digit) for shade, digit in json.load(file)]
        return torch.utils.data.DataLoader(pictures, batch_size=4)

    val_dataloader = test_dataloader = train_dataloader

    def on_before_batch_transfer(self, batch, dataloader_idx):
        trainer, restarts = self.trainer, os.environ.get("SLURM_RESTART_COUNT", "0")
        if trainer.training:
            weights = sum(parameter.sum().item() for parameter in trainer.lightning_module.parameters())
            facts = restarts, trainer.global_step, trainer.world_size, weights, socket.gethostname()
            with open(f"{os.environ['EXPCOMPILE_RUN_DIR']}/batches{trainer.global_rank}.txt", "a") as notes:
                print(*facts, file=notes)
            while restarts == "0" and trainer.current_epoch == 1:
                time.sleep(0.2)
        return batch
