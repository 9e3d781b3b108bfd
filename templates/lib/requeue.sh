# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154  # the unit's variables are shared with unit.sh
allow_requeue() { # SIGNAL_BEFORE MAX_RESTARTS
    [[ -n $batch_job ]] || return 0
    requeue_grace=$(($1 > 50 ? $1 - 10 : $1 * 4 / 5)) max_restarts=$2 warned_at='' terminated=''
    ((${SLURM_RESTART_COUNT:-0} <= max_restarts)) || fail 1 "restarted more than max_restarts ($max_restarts) times"
    trap 'warned_at=${warned_at:-$SECONDS}' USR1
}

wait_or_requeue() { # PID NAME: passes the warning on, gives the ranks time to checkpoint, then requeues
    [[ -n $batch_job ]] || { wait "$1"; return; }
    local status
    trap 'terminated=yes' TERM
    while [[ -z $warned_at$terminated ]] && kill -0 "$1" 2>/dev/null; do wait "$1"; status=$?; done
    if [[ -n $warned_at && -z $terminated ]]; then
        echo "expcompile: time is nearly up; sending USR1 so that the ranks can checkpoint" >&2
        "${warn_ranks:-send_usr1}" "$1" "$2" # a container has its own way
    fi
    # Written now, since Slurm follows its TERM with a KILL.
    [[ -z $terminated ]] || write_status CANCELLED 143
    while kill -0 "$1" 2>/dev/null && ((SECONDS < ${warned_at:-$SECONDS} + requeue_grace)); do sleep 0.2; done
    if [[ -z $warned_at$terminated ]]; then wait "$1"; status=$?; fi

    local job
    while job=$(scontrol --oneliner show job "$batch_job"); (($? == 143)); do :; done # Slurm's TERM hits it too
    [[ $job != *' JobState=COMPLETING '* ]] || terminated=yes # the program may have had its TERM before this shell
    if [[ $job != *' PreemptTime='[0-9]* && -z $warned_at$terminated ]]; then return "$status"; fi
    unit_state=CANCELLED
    [[ ! -e ${EXPCOMPILE_SWEEP_DIR:-$EXPCOMPILE_RUN_DIR}/cancelled ]] || exit 143
    [[ -z $terminated || $job == *' PreemptTime='[0-9]* ]] || exit 143
    if ((${SLURM_RESTART_COUNT:-0} >= max_restarts)); then
        unit_state=TIMEOUT
        fail 1 "interrupted again after max_restarts ($max_restarts) restarts"
    fi
    trap '' TERM
    stop_tree
    unit_state=REQUEUED
    write_status REQUEUED 143
    echo "expcompile: requeueing job $batch_job" >&2
    scontrol requeue "$batch_job" && exit 143
    unit_state=TIMEOUT
    fail 1 'interrupted, and Slurm refused to requeue the job'
}

supervise_with_requeue() { # COMMAND...: USR1 is ignored by all but the ranks that set a handler for it
    (trap '' USR1; exec "$@") <&0 &
    wait_or_requeue $! "$1" || exit
}

send_usr1() { # PID NAME: srun passes it on by itself
    local root=$BASHPID ranks=$1
    [[ $2 == srun ]] || ranks=$(list_tree "$root")
    # shellcheck disable=SC2086  # a list of process ids
    kill -USR1 $ranks 2>/dev/null
}
