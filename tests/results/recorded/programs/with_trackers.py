"""MLflow's default store, W&B and TensorBoard, each called directly, and with more than plain numbers."""

import argparse
import json
import math

import mlflow
import torch
import wandb
from torch.utils.tensorboard import SummaryWriter

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
lr = parser.parse_args().lr

with mlflow.start_run() as tracked:
    for step in range(6):
        mlflow.log_metrics({"db/loss": abs(step * lr - 1), "db/wild": [1, math.inf, math.nan][step // 2]}, step)

writer = SummaryWriter(f"runs/{lr}")
for step in range(0, 600, 100):
    writer.add_scalar("board/plain", step * lr, step)
    writer.add_scalar("board/tensor", step / 3 * lr, step, new_style=True)
    writer.add_scalar("board/double", step / 3 * lr, step, new_style=True, double_precision=True)
    writer.add_histogram("board/weights", torch.arange(9.0), step)
    writer.add_text("board/text", "x" * 70_000, step)
writer.close()

with wandb.init() as run:
    for step in range(600):  # enough for records to cross the file's blocks
        run.log({"wb": {"loss": abs(step * lr - 1)}, "wb_wild": math.nan, "word": "x" * (70_000 if step == 9 else 1)})
    run.log({"histogram": wandb.Histogram([1, 2, 3])})
    run.summary["wb_test"] = 10 * lr
    told = {"wandb": [run.dir, run.summary._as_dict()]}
print("TOLD", json.dumps(told | {"mlflow": ["mlflow.db", tracked.info.run_id], "tensorboard": writer.log_dir}))
