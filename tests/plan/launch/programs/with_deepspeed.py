"""One step of SGD through a DeepSpeed engine. Rank r's gradient is r + 1, so the weight ends at minus their mean."""

import os
import socket

import deepspeed
import torch

# DeepSpeed would otherwise spend a minute compiling its shared-memory collectives.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

model = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.zeros_(model.weight)
config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0}
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), lr=1), config=config)
engine.backward(engine(torch.tensor([[engine.global_rank + 1.0]])).sum())
engine.step()
print(f"rank {engine.global_rank} of {engine.world_size} on {socket.gethostname()}: weight={model.weight.item()}")
print([os.environ.get(name) for name in ("A", "B", "C", "OWN", "OMP_NUM_THREADS")])
