array_rows() { # TABLE COUNT: the rows that belong to this task of the array
    sed -n "$((SLURM_ARRAY_TASK_ID * $2 + 1)),$(((SLURM_ARRAY_TASK_ID + 1) * $2))p" "$1"
}
