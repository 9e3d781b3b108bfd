dispatch_points() { # TABLE FUNCTION: gives every point that is not done to the dispatcher
    local row folder fingerprint gpus label waiting=()
    while IFS= read -r row; do
        IFS=$'\t' read -r folder _ fingerprint _ <<<"$row"
        is_done "$EXPCOMPILE_RUN_DIR/$folder" "$fingerprint" || waiting+=("$row")
    done <"$1"
    dispatch_total=${#waiting[@]}
    trap 'dispatch_stop; task_state=CANCELLED; exit 130' INT
    trap 'dispatch_stop; task_state=CANCELLED; exit 143' TERM HUP
    for row in "${waiting[@]}"; do
        IFS=$'\t' read -r folder _ _ gpus label _ <<<"$row"
        dispatch "$label" "$EXPCOMPILE_RUN_DIR/$folder/log.out" "$gpus" "$2" "$row"
    done
    if [[ $2 == run_point ]]; then dispatch_finish; else dispatch_wait; fi
}

dispatch_on_every_node() { # TABLE: inside salloc, each node gets a dispatcher, and they share the points
    local nodes=${SLURM_JOB_NUM_NODES:-1} queue=$EXPCOMPILE_RUN_DIR/queue/nodes.$$ folder fingerprint left=0
    ((nodes <= ${local_max_parallel:-nodes})) || nodes=$local_max_parallel
    [[ $local_serial != true ]] || nodes=1
    mkdir -p "$queue" || fail 1 "cannot make $queue"
    supervise srun --overlap --nodes="$nodes" --ntasks="$nodes" --ntasks-per-node=1 --export=ALL --wait=0 \
        ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
        bash "$EXPCOMPILE_RUN_DIR/submit.sh" "$EXPCOMPILE_RUN_DIR" "$1" "$task_attempt" "$queue"
    rm -r "$queue"
    while IFS=$'\t' read -r folder _ fingerprint _; do
        is_done "$EXPCOMPILE_RUN_DIR/$folder" "$fingerprint" || left=$((left + 1))
    done <"$1"
    ((left == 0)) || fail 1 "$left point(s) did not succeed"
}

dispatch_on_this_node() { # TABLE QUEUE: one of those dispatchers. It ends the shell.
    node_queue=$2 task_claimed=yes
    [[ -z $local_max_parallel ]] || local_max_parallel=$(((local_max_parallel + SLURM_PROCID) / SLURM_NTASKS))
    dispatch_quietly
    dispatch_points "$1" take_point
    exit 0
}

take_point() { # ROW: runs it, unless another node had room for it first
    local folder=${1%%$'\t'*}
    mkdir "$node_queue/${folder##*/}" 2>/dev/null || exit 0
    echo "${folder##*/} starts on $SLURMD_NODENAME" >&2
    run_point "$1"
}
