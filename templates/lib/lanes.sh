pin_lanes() { # MASK_VARIABLE ids|positions NUMBERS...: the same for each of a stage's lanes
    local numbers
    lane_gpus=()
    for numbers in "${@:3}"; do
        pin_gpus "$1" "$numbers" "$2"
        lane_gpus+=("$pinned_gpus")
    done
}

start_workers() {
    local lane pids=()
    for ((lane = 0; lane < lanes; lane++)); do
        run_lane &
        pids+=($!)
    done
    wait "${pids[@]}"
}

run_lane() { # starts with the shard of its own number, so that worker N keeps GPU N when none queue
    local id pinned_gpus=${lane_gpus[lane]-}
    trap 'exit 143' TERM HUP
    for id in "${waiting[@]}"; do
        if ((id == lane)) || { ((id >= lanes)) && claim_shard "$queue/$id"; }; then run_worker "$id"; fi
    done
}

claim_shard() { [[ ! -e $1 ]] && (set -C && : >"$1") 2>/dev/null; }
