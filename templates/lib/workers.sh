run_workers() { # FUNCTION COUNT LANES [LOG_FOLDER]: each lane runs one shard at a time
    local body=$1 count=$2 lanes=$3 stage=$EXPCOMPILE_UNIT_DIR log_folder=${4:-$EXPCOMPILE_UNIT_DIR}
    local fingerprint=$task_fingerprint queue=$EXPCOMPILE_UNIT_DIR/queue id waiting=()
    for ((id = 0; id < count; id++)); do is_done "$stage/worker_$id" "$fingerprint" || waiting+=("$id"); done
    ((${#waiting[@]} == count)) || echo "$((count - ${#waiting[@]})) of $count workers are done already" >&2
    [[ ! -e $queue ]] || PATH=$first_path rm -r "$queue"
    PATH=$first_path mkdir "$queue" || fail 1 "cannot make $queue"
    start_workers
    PATH=$first_path rm -r "$queue"
    report_workers
}

report_workers() {
    local PATH=$first_path id failed=()
    for id in "${waiting[@]}"; do
        is_done "$stage/worker_$id" "$fingerprint" && continue
        failed+=("$id")
        echo "worker $id failed; the end of its log, $log_folder/worker_$id.log:" >&2
        tail -n 10 "$stage/worker_$id/log.out" | awk '{ print "    " $0 }' >&2
    done
    ((${#failed[@]} == 0)) || fail 1 "${#failed[@]} of $count workers failed: ${failed[*]}"
}

run_worker() { # ID
    local result=finished ended
    (
        export EXPCOMPILE_WORKER_GPU=$pinned_gpus
        begin_worker "$stage/worker_$1" "$fingerprint" "$1" "$count"
        name_worker_log "$log_folder"
        "$body"
    ) 3>&2 || await_keeper "$stage/worker_$1" $? || result="failed with status $?"
    printf . >>"$queue/ended"
    read -r ended <"$queue/ended"
    echo "worker $1: $result ($((count - ${#waiting[@]} + ${#ended})) of $count ended)" >&2
}
