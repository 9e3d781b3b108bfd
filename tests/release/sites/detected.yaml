format: 1
description: "The cluster lab"
status: "Detected on Slurm 22.05.8"
extends: generic
match:
  cluster: lab
defaults:
  slurm:
    partition: gpu
gpu_request: "gres=gpu:{count}"
max_array_size: 101
partitions:
  gpu:
    cpus_per_gpu: 32
    max_time: "2-00:00:00"
    max_nodes: 3
    max_gpus: 4
    max_cpus: 128
    max_mem: "256000M"
  k100ai:
    cpus_per_gpu: 32
    max_time: "7-00:00:00"
    max_nodes: 3
    max_gpus: 4
    max_cpus: 128
    max_mem: "256000M"
  debug:
    cpus_per_gpu: 32
    max_time: "00:30:00"
    max_nodes: 1
    max_gpus: 4
    max_cpus: 128
    max_mem: "256000M"
  scavenge:
    cpus_per_gpu: 32
    max_nodes: 3
    max_gpus: 4
    max_cpus: 128
    max_mem: "256000M"
