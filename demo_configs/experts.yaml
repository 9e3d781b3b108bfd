# A small mixture of experts on four CPU ranks, rebalanced half way. Needs PyTorch.
#   expcompile run demo_configs/experts.yaml
#   expcompile experts experts-demo
name: experts-demo
description: Top-2 routing over 16 experts, with one rebalance
launch:
  script: programs/moe_router.py
  num_gpus: 0
  procs_per_node: 4
slurm:
  time: 10m
  cpus_per_task: 4

seed: 0
model:
  layers: 6
  experts: 16
  top_k: 2
  width: 32
  slots_per_rank: 5  # four more slots than experts, for replicas
traffic:
  steps: 24
  tokens_per_rank: 256
  topics: 5
rebalance_at: 12
