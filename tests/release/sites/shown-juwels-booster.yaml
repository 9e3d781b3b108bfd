format: 1
description: "JUWELS Booster at JSC; whole nodes of four A100s, with a host suffix for InfiniBand"
defaults:
  slurm:
    time: "12:00:00"
    partition: booster
status: "Not run there; written from JSC's public documentation and course material"
sources:
  - "https://apps.fz-juelich.de/jsc/hps/juwels/booster-overview.html"
  - "https://github.com/HelmholtzAI-FZJ/2023-getting-started-with-ai-on-supercomputers, 01-access-machines.md"
  - "https://github.com/HelmholtzAI-FZJ/2025-06-course-Bringing-Deep-Learning-Workloads-to-JSC-supercomputers, code/parallelize/run_ddp_training.sbatch"
match:
  env:
    SYSTEMNAME: juwelsbooster
required:
  - account
gpu_request: "gres=gpu:{count}"
cpus_per_node: 48
master_suffix: i
multi_node_vars:
  NCCL_SOCKET_IFNAME: ib0
  GLOO_SOCKET_IFNAME: ib0
max_time: "24:00:00"
max_gpus: 4
max_cpus: 96
rules:
  one_task_a_node:
    when:
      launch.launcher:
        - ""
        - python
        - torchrun
        - accelerate
        - deepspeed
    srun_options:
      - "--cpu-bind=none"
