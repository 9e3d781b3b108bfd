name_array_folder() { # PREFIX: job ids come round again, so the tasks of an array also go by the time of their submission
    local stem=$1_${batch_job%_*} submitted known
    known=("$stem".*)
    submitted=$(unset SLURM_CLUSTERS "${!SQUEUE_@}" && SLURM_TIME_FORMAT=%s squeue -h -j "$batch_job" -o %V 2>/dev/null)
    # A requeue changes that time. Without it, the latest folder is this array's, unless this task has been there before.
    if [[ ${SLURM_RESTART_COUNT:-0} == 0 && $submitted =~ ^[0-9]+$ && ! -d $stem.0 ]]; then
        run_folder=$stem.$submitted
    elif [[ -d ${known[0]} ]]; then
        run_folder=${known[${#known[@]} - 1]}
    else
        run_folder=$stem.0
    fi
    while [[ ${SLURM_RESTART_COUNT:-0} == 0 && -e $run_folder/slurm/$batch_job.started ]]; do run_folder+=+; done
}
