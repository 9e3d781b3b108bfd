format: 1
description: Perlmutter at NERSC; a constraint picks the nodes and a QOS the queue
status: Not run there; written from NERSC's public documentation
# The copy of the policy page that was read lacks its tables, so time and node limits are left to the live check.
sources:
  - https://docs.nersc.gov/systems/perlmutter/running-jobs/
  - https://docs.nersc.gov/jobs/policy/
  - https://docs.nersc.gov/beginner-guide/nodetypesfig
extends: generic
match: # not from the sources; use --site if it does not pick this profile
  cluster: perlmutter
  env: {NERSC_HOST: perlmutter}
required: [account, constraint]
defaults:
  slurm:
    qos: regular # Slurm's own default there is `debug`
gpu_request: "gpus-per-node={count}"
cpus_per_gpu: 32 # hardware threads: a quarter of the node
srun_options: [--cpu-bind=cores]
max_gpus: 4
debug: {qos: debug}
rules:
  gpu_nodes:
    when: {launch.num_gpus: "[1-9]*"}
    defaults: {slurm: {constraint: gpu}}
    allowed: {constraint: "*gpu*"}
    max_cpus: 128
  cpu_nodes:
    when: {launch.num_gpus: 0}
    defaults: {slurm: {constraint: cpu}}
  whole_cpu_node:
    when: {slurm.constraint: cpu, slurm.qos: [regular, debug, premium, preempt]}
    cpus_per_node: 256
  small_jobs: # `shared` charges only for the part of the node that is used
    when: {launch.num_nodes: 1, launch.num_gpus: [1, 2], launch.sweep.pack: ["", 1], launch.stages: null}
    defaults: {slurm: {qos: shared}}
  shared_qos:
    when: {slurm.qos: shared}
    max_nodes: 1
    max_gpus: 2
    advice: Set `slurm.qos` to `regular` for whole nodes.
  preempt_qos:
    when: {slurm.qos: preempt}
    min_time: "02:00:00"
  large_gpus:
    when: {slurm.constraint: "*hbm80g*"}
    max_nodes: 256
