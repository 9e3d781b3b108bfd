#!/bin/bash
#SBATCH -J "short options" -p debug
#SBATCH -N1 -n 1 -c2
#SBATCH -t 15
#SBATCH -G 2
#SBATCH -o logs/%x-%j.out
#SBATCH -e logs/%x-%j.err
#SBATCH --mail-type=BEGIN,END
#SBATCH --mem 3G

set -euo pipefail
cd "$SLURM_SUBMIT_DIR"
source .venv/bin/activate

DATA="$HOME/data sets"
tag='run#1 ${not_a_variable}'
CUDA_LAUNCH_BLOCKING=1 python3 -u train.py "$DATA/données" --tag="$tag" --offset=-3 '' ~/cache \
    'model.sizes=[1,2]' +trainer.fast=true "it's" 010 true 'a\b'
