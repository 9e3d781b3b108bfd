#!/bin/bash
#SBATCH --job-name=batch-shell
#SBATCH --nodes=2
#SBATCH --time=5

export TASK_OF_BATCH=$SLURM_NODEID
export HEAD=$SLURMD_NODENAME
S=$(date +%Y)
export OUT=runs/$S
srun python train.py --out "$OUT" $RESUME
