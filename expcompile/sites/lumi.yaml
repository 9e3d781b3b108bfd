format: 1
description: LUMI at CSC; eight AMD GPU dies and 56 usable cores on a LUMI-G node
status: Not run there; written from LUMI's public documentation
sources:
  - https://github.com/Lumi-supercomputer/lumi-userguide, docs/runjobs/scheduled-jobs/{partitions,batch-job,lumig-job}.md
  - https://github.com/Lumi-supercomputer/LUMI-AI-Guide, 5-multi-gpu-and-node/README.md
extends: generic
match: # not from the sources; use --site if it does not pick this profile
  cluster: lumi
required: [account]
defaults:
  launch:
    device: rocm
  slurm:
    partition: small-g
gpu_request: "gpus-per-node={count}"
cpus_per_gpu: 7 # the first core of each group of eight is the system's
multi_node_vars:
  NCCL_SOCKET_IFNAME: hsn0,hsn1,hsn2,hsn3
  NCCL_NET_GDR_LEVEL: PHB
rules:
  gpu_jobs:
    when: {launch.num_gpus: "[1-9]*"}
    defaults: {slurm: {mem_per_gpu: 60G}}
    debug: {partition: dev-g}
  whole_gpu_nodes: # `standard-g` bills the whole node, whatever is used
    when: {launch.num_gpus: 8}
    defaults: {slurm: {partition: standard-g}}
  cpu_jobs:
    when: {launch.num_gpus: 0}
    defaults: {slurm: {partition: small}}
    debug: {partition: debug}
  closest_cores: # gives rank N the cores beside GPU N; binding needs the whole node
    when:
      slurm.partition: standard-g
      launch.num_gpus: 8
      launch.procs_per_node: ["", 8]
      slurm.cpus_per_task: ["", 7]
    rank_srun_options:
      - --cpu-bind=mask_cpu:fe000000000000,fe00000000000000,fe0000,fe000000,fe,fe00,fe00000000,fe0000000000
partitions:
  standard-g: {max_time: 2-00:00:00, max_nodes: 1024, max_gpus: 8, max_cpus: 56}
  small-g: {max_time: 3-00:00:00, max_nodes: 4, max_gpus: 8, max_cpus: 56}
  dev-g: {max_time: "03:00:00", max_nodes: 32, max_gpus: 8, max_cpus: 56}
  standard: {max_time: 2-00:00:00, max_nodes: 512, max_gpus: 0}
  small: {max_time: 3-00:00:00, max_nodes: 4, max_gpus: 0}
  debug: {max_time: "00:30:00", max_nodes: 4, max_gpus: 0}
  largemem: {max_time: 1-00:00:00, max_nodes: 1, max_gpus: 0}
