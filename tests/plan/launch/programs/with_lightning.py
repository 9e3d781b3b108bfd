"""One step of SGD under Lightning's DDP. Rank r's gradient is r + 1, so the weight ends at minus their mean."""

import os
import socket

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        return self.weight * (self.global_rank + 1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


model = Model()
trainer = lightning.Trainer(
    accelerator="cpu",
    strategy="ddp",
    devices=int(os.environ["LOCAL_WORLD_SIZE"]),
    num_nodes=int(os.environ["SLURM_NNODES"]),
    max_steps=1,
    barebones=True,
)
trainer.fit(model, [0])
cluster = type(trainer.strategy.cluster_environment).__name__
where = f"rank {trainer.global_rank} of {trainer.world_size} on {socket.gethostname()}"
print(f"{where}: weight={model.weight.item()} {cluster}")
