format: 1
description: "Clusters of Hygon DCUs with the partitions k100ai, hpctest01 and hpctest02"
defaults:
  slurm:
    time: "12:00:00"
    partition: k100ai
  launch:
    device: dcu
  env:
    conda_env: chem
status: "Run only on a test cluster with pretend devices, not on DCU hardware"
match:
  partition:
    - k100ai
    - hpctest01
    - hpctest02
gpu_request: "gres=dcu:{count}"
cpus_per_node: 128
multi_node_vars:
  HSA_FORCE_FINE_GRAIN_PCIE: 1
