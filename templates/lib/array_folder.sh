name_array_folder() { # PREFIX: the tasks of an array also go by the time of their submission
    local stem=$1_${batch_job%_*} submitted known
    known=$(grep -lsx "sum=$job_sum" "$stem".*/started.txt | LC_ALL=C sed 's,/started.txt$,,' | LC_ALL=C sort | tail -n 1)
    submitted=$(unset SLURM_CLUSTERS "${!SQUEUE_@}" && SLURM_TIME_FORMAT=%s squeue -h -j "$batch_job" -o %V 2>/dev/null)
    # A requeue changes that time. Without it, the latest folder of this script and login is this array's.
    if [[ ${SLURM_RESTART_COUNT:-0} == 0 && $submitted =~ ^[0-9]+$ && $known != "$stem".0* ]]; then
        run_folder=$stem.$submitted
    else
        run_folder=${known:-$stem.0}
    fi
    while is_another_jobs "$run_folder"; do run_folder+=+; done
}

is_another_jobs() { # FOLDER: it is another script's, or this task has been there before it was ever started
    [[ -d $1 ]] || return 1
    ! grep -qsx "sum=$job_sum" "$1/started.txt" || [[ ${SLURM_RESTART_COUNT:-0} == 0 && -e $1/slurm/$batch_job.started ]]
}
