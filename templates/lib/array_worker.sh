begin_array_worker() { # TABLE COUNT
    local folder fingerprint id
    IFS=$'\t' read -r folder _ fingerprint _ _ id < <(array_rows "$1" 1)
    begin_worker "$EXPCOMPILE_RUN_DIR/$folder" "$fingerprint" "$id" "$2"
}

announce_array_worker() { # LOG_FOLDER
    export EXPCOMPILE_WORKER_GPU=${pinned_gpus-}
    name_worker_log "$1"
    echo "worker $EXPCOMPILE_WORKER_ID: GPU ${pinned_gpus:-none}, PID $$ on ${SLURMD_NODENAME:-$HOSTNAME}" >&2
}

check_created_if_last() { # each writes its status before it looks, so the last to end sees them all
    local stage=${EXPCOMPILE_UNIT_DIR%/*} id
    write_status COMPLETED 0
    for ((id = EXPCOMPILE_WORKER_COUNT - 1; id >= 0; id--)); do
        is_done "$stage/worker_$id" "$task_fingerprint" || return 0
    done
    check_created
}
