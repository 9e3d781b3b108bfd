format: 1
description: Jean Zay at IDRIS; a constraint picks the GPU model, and the account and QOS must agree with it
status: Not run there; written from IDRIS's public documentation and example scripts
# Only the start of the two IDRIS pages could be read. The limits of the V100 QOS are from the last source, which is
# a user project's. The A100 module and QOS, and the A100 and gpu_p2 shares of a node, are from users' public copies of
# IDRIS's template script.
sources:
  - http://www.idris.fr/en/docs/jean-zay/slurm/slurm_partitions_gpu
  - http://www.idris.fr/en/docs/jean-zay/slurm/slurm_partitions_cpu
  - https://github.com/idriscnrs/idr_accelerate, examples/deepspeed/accelerate_deepspeed.slurm
  - https://github.com/idriscnrs/picotron_tutorial_jean-zay, slurm/run_step8.slurm
  - The BigScience workshop's "SLURM How To" for Jean Zay
extends: generic
match: # not from the sources; use --site if it does not pick this profile
  cluster: jean-zay
  host: jean-zay*
defaults:
  slurm:
    hint: nomultithread # CPU counts are then physical cores
gpu_request: "gres=gpu:{count}"
cpus_per_gpu: 10
max_time: "100:00:00"
rules:
  four_v100:
    when: {launch.num_gpus: "[1-9]*", slurm.constraint: ["", "v100*"], slurm.partition: ["", gpu_p13]}
    allowed: {account: "*@v100", qos: "qos_gpu-*"}
    debug: {qos: qos_gpu-dev}
    max_gpus: 4
  eight_v100:
    when: {slurm.partition: "gpu_p2*"}
    allowed: {account: "*@v100", qos: "qos_gpu-*"}
    debug: {qos: qos_gpu-dev}
    cpus_per_gpu: 3
    max_gpus: 8
  a100:
    when: {slurm.constraint: a100}
    allowed: {account: "*@a100", qos: "qos_gpu_a100-*"}
    modules: [arch/a100]
    debug: {qos: qos_gpu_a100-dev}
    cpus_per_gpu: 8
    max_gpus: 8
  a100_time:
    when: {slurm.constraint: a100}
    max_time: "20:00:00"
    advice: The A100 nodes have no QOS for longer jobs. Use `launch.requeue`, or the H100 nodes.
  h100_default_qos:
    when: {slurm.constraint: h100, slurm.qos: ["", qos_gpu_h100-t3]}
    max_time: "20:00:00"
    advice: The QOS `qos_gpu_h100-t4` allows 100 hours.
  h100:
    when: {slurm.constraint: h100}
    allowed: {account: "*@h100", qos: "qos_gpu_h100-*"}
    modules: [arch/h100]
    debug: {qos: qos_gpu_h100-dev}
    cpus_per_gpu: 24
    max_gpus: 4
  default_qos:
    when: {launch.num_gpus: "[1-9]*", slurm.constraint: ["", "v100*"], slurm.qos: ["", qos_gpu-t3]}
    max_time: "20:00:00"
    advice: The QOS `qos_gpu-t4` allows 100 hours.
  development_qos:
    when: {slurm.qos: "qos_gpu*-dev"}
    max_time: "02:00:00"
partitions:
  cpu_p1: {max_gpus: 0}
  prepost: {max_time: "20:00:00"}
  visu: {max_time: "04:00:00"}
  archive: {max_time: "20:00:00", max_gpus: 0}
  compil: {max_time: "20:00:00", max_gpus: 0}
