"""Adds up the ranks' numbers through accelerate."""

import socket

import torch
from accelerate import Accelerator

accelerator = Accelerator()
total = accelerator.reduce(torch.tensor(accelerator.process_index + 1), "sum").item()
print(f"rank {accelerator.process_index} of {accelerator.num_processes} on {socket.gethostname()}: sum={total}")
accelerator.end_training()
