format: 1
description: JUWELS Booster at JSC; whole nodes of four A100s, with a host suffix for InfiniBand
status: Not run there; written from JSC's public documentation and course material
# JSC's table of partitions was not among the pages read, so node limits are left to the live check.
sources:
  - https://apps.fz-juelich.de/jsc/hps/juwels/booster-overview.html
  - https://github.com/HelmholtzAI-FZJ/2023-getting-started-with-ai-on-supercomputers, 01-access-machines.md
  - https://github.com/HelmholtzAI-FZJ/2025-06-course-Bringing-Deep-Learning-Workloads-to-JSC-supercomputers,
    code/parallelize/run_ddp_training.sbatch
extends: generic
match: # not from the sources; use --site if it does not pick this profile
  env: {SYSTEMNAME: juwelsbooster}
required: [account] # a compute project pays for every job
defaults:
  slurm:
    partition: booster
gpu_request: "gres=gpu:{count}"
cpus_per_node: 48 # nodes are never shared, so a job may as well have every core
master_suffix: i # only this name reaches across InfiniBand cells
multi_node_vars: # as in users' public job scripts; these two are not from the sources above
  NCCL_SOCKET_IFNAME: ib0
  GLOO_SOCKET_IFNAME: ib0
max_time: "24:00:00"
max_gpus: 4
max_cpus: 96
debug: {partition: develbooster} # as in users' public job scripts
rules:
  one_task_a_node: # a launcher's ranks would otherwise share the binding of the task that starts them
    when: {launch.launcher: ["", python, torchrun, accelerate, deepspeed]}
    srun_options: [--cpu-bind=none]
