# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154  # shared with unit.sh, worker.sh and pin.sh
run_workers() { # FUNCTION COUNT LANES [LOG_FOLDER]: each lane runs one shard at a time
    local body=$1 count=$2 lanes=$3 stage=$EXPCOMPILE_UNIT_DIR log_folder=${4:-$EXPCOMPILE_UNIT_DIR}
    local mark=$unit_fingerprint queue=$EXPCOMPILE_UNIT_DIR/queue lane id pids=() waiting=()
    for ((id = 0; id < count; id++)); do is_done "$stage/worker_$id" "$mark" || waiting+=("$id"); done
    ((${#waiting[@]} == count)) || echo "$((count - ${#waiting[@]})) of $count workers are done already" >&2
    [[ ! -e $queue ]] || PATH=$first_path rm -r "$queue"
    PATH=$first_path mkdir "$queue" || fail 1 "cannot make $queue"
    # if lanes
    for ((lane = 0; lane < lanes; lane++)); do
        run_lane &
        pids+=($!)
    done
    wait "${pids[@]}"
    # end if
    # if dispatcher
    local_max_parallel=$lanes
    dispatch_quietly
    for id in "${waiting[@]}"; do dispatch "worker $id" "$stage/worker_$id/log.out" "$worker_gpus" run_worker "$id"; done
    dispatch_wait
    # end if
    PATH=$first_path rm -r "$queue"
    report_workers
}

report_workers() {
    local PATH=$first_path id failed=()
    for id in "${waiting[@]}"; do
        is_done "$stage/worker_$id" "$mark" && continue
        failed+=("$id")
        echo "worker $id failed; the end of its log, $log_folder/worker_$id.log:" >&2
        tail -n 10 "$stage/worker_$id/log.out" | awk '{ print "    " $0 }' >&2
    done
    ((${#failed[@]} == 0)) || fail 1 "${#failed[@]} of $count workers failed: ${failed[*]}"
}

run_lane() { # starts with the shard of its own number, so that worker N keeps GPU N when none queue
    local id pinned_gpus=${lane_gpus[lane]-}
    trap 'exit 143' TERM HUP
    for id in "${waiting[@]}"; do
        if ((id == lane)) || { ((id >= lanes)) && claim_shard "$queue/$id"; }; then run_worker "$id"; fi
    done
}

claim_shard() { [[ ! -e $1 ]] && (set -C && : >"$1") 2>/dev/null; }

run_worker() { # ID
    local result=finished ended
    (
        export EXPCOMPILE_WORKER_GPU=$pinned_gpus
        begin_worker "$stage/worker_$1" "$mark" "$1" "$count"
        name_worker_log "$log_folder"
        "$body"
    ) 3>&2 || result="failed with status $?"
    printf . >>"$queue/ended"
    read -r ended <"$queue/ended"
    echo "worker $1: $result ($((count - ${#waiting[@]} + ${#ended})) of $count ended)" >&2
}

supervise_worker() { # COMMAND...: descriptor 3 leads to the stage's own output
    "$@" 3>&- &
    echo "worker $EXPCOMPILE_WORKER_ID: GPU ${pinned_gpus:-none}, PID $!, log $worker_log" >&3
    await_program $!
}
