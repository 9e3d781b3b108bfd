allow_requeue() { # SIGNAL_BEFORE MAX_RESTARTS SIGNAL...: a rank gets the first of these that it has a handler for
    requeue_grace=$(($1 > 50 ? $1 - 10 : $1 * 4 / 5)) max_restarts=$2 requeue_signals=("${@:3}") warned_at='' terminated=''
    [[ -n $batch_job ]] || return 0
    ((${SLURM_RESTART_COUNT:-0} <= max_restarts)) || time_out "restarted more than max_restarts ($max_restarts) times"
    trap 'warned_at=${warned_at:-$SECONDS} wake_up=yes' USR1
}

time_out() { task_state=TIMEOUT; fail 1 "$1"; }

own_slurm() { # COMMAND...: without the user's variables, which would choose other jobs or reword the answer
    (unset SLURM_CLUSTERS SLURM_TIME_FORMAT "${!SCANCEL_@}" "${!SCONTROL_@}"; PATH=$PATH:$first_path exec "$@")
}

start_requeue_monitor() { # The status is written at once, since Slurm follows its TERM with a KILL.
    [[ -z $batch_job ]] || trap 'terminated=yes wake_up=yes; write_status CANCELLED 143' TERM
}

end_requeue_monitor() { # PID NAME
    [[ -n $batch_job ]] || return 0
    await_checkpoint "$@"
    requeue_if_interrupted "$@"
    trap 'task_state=CANCELLED; exit 143' TERM
}

await_checkpoint() { # PID NAME: warns with WINCH, which harms no launcher or worker, and again for ranks that start late
    local PATH=$PATH:$first_path root=$BASHPID since=${warned_at:-$SECONDS} next=0
    if [[ -n $warned_at ]]; then
        echo 'expcompile: time is nearly up; asking the ranks to checkpoint' >&2
        echo "${SLURM_RESTART_COUNT:-0}" >"$EXPCOMPILE_UNIT_DIR/ranks/time_up"
        # Lightning requeues by itself, and counts no restarts.
        ((${SLURM_RESTART_COUNT:-0} < max_restarts)) || own_slurm scontrol update "JobId=$batch_job" Requeue=0
    fi
    while kill -0 "$1" 2>/dev/null && ((SECONDS < since + requeue_grace)); do
        if [[ -z $terminated ]] && ((SECONDS >= next)); then
            # shellcheck disable=SC2046  # a list of process ids
            if [[ $2 == srun ]]; then own_slurm scancel --signal="$(kill -l WINCH)" "$batch_job"; else kill -WINCH $(list_tree "$root"); fi 2>/dev/null
            next=$((2 * SECONDS - since + 1))
        fi
        sleep 0.2
    done
}

requeue_if_interrupted() { # PID NAME: returns if the program finished or crashed
    local job restarts=${SLURM_RESTART_COUNT:-0}
    for _ in {1..10}; do job=$(own_slurm scontrol --oneliner show job "$batch_job") && break; sleep 1; done
    [[ $job != *' JobState=COMPLETING '* ]] || terminated=yes # the program may have had its TERM before this shell
    if [[ $job =~ \ Restarts=([0-9]+) ]] && ((BASH_REMATCH[1] > restarts)); then # by Slurm, or by the program
        task_state=REQUEUED
        exit 143
    elif [[ $job == *' PreemptTime='[0-9]* && ($2 == srun || -n $terminated) ]]; then
        : # Slurm sent TERM to the launcher too, so the exit status says nothing
    elif [[ -n $terminated ]]; then
        task_state=CANCELLED
        exit 143
    elif ! kill -0 "$1" 2>/dev/null; then
        wait "$1" && has_taken_warning || return 0
        [[ ! $EXPCOMPILE_UNIT_DIR/finished -nt $EXPCOMPILE_UNIT_DIR/rank.sh ]] || return 0 # the program says so
    fi
    task_state=CANCELLED
    [[ ! -e ${EXPCOMPILE_SWEEP_DIR:-$EXPCOMPILE_RUN_DIR}/cancelled ]] || exit 143
    ((restarts < max_restarts)) || time_out "interrupted again after max_restarts ($max_restarts) restarts"
    trap '' TERM
    stop_tree
    task_state=REQUEUED
    write_status REQUEUED 143
    echo "expcompile: requeueing job $batch_job" >&2
    own_slurm scontrol requeue "$batch_job" || time_out 'interrupted, and Slurm refused to requeue the job'
    exit 143
}
