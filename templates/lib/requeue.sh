# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154  # the unit's variables are shared with unit.sh, and the rank's with rank.sh
allow_requeue() { # SIGNAL_BEFORE MAX_RESTARTS SIGNAL...: a rank gets the first of these that it has a handler for
    requeue_grace=$(($1 > 50 ? $1 - 10 : $1 * 4 / 5)) max_restarts=$2 requeue_signals=("${@:3}") warned_at='' terminated=''
    [[ -n $batch_job ]] || return 0
    ((${SLURM_RESTART_COUNT:-0} <= max_restarts)) || time_out "restarted more than max_restarts ($max_restarts) times"
    trap 'warned_at=${warned_at:-$SECONDS}' USR1
}

time_out() { unit_state=TIMEOUT; fail 1 "$1"; }

own_slurm() { # COMMAND...: without the user's variables, which would choose other jobs or reword the answer
    (unset SLURM_CLUSTERS SLURM_TIME_FORMAT "${!SCANCEL_@}" "${!SCONTROL_@}"; PATH=$PATH:$first_path exec "$@")
}

supervise_with_requeue() { # COMMAND...
    [[ -n $batch_job ]] || { supervise "$@"; return; }
    "$@" <&0 &
    local program=$!
    trap 'terminated=yes; write_status CANCELLED 143' TERM # at once, since Slurm follows its TERM with a KILL
    while [[ -z $warned_at$terminated ]] && kill -0 "$program" 2>/dev/null; do wait "$program"; done
    await_checkpoint "$program" "$1"
    requeue_if_interrupted "$program" "$1"
    wait "$program" || exit
}

await_checkpoint() { # PID NAME: warns with WINCH, which harms no launcher or worker, and again for ranks that start late
    local PATH=$PATH:$first_path root=$BASHPID since=${warned_at:-$SECONDS} next=0
    if [[ -n $warned_at ]]; then
        echo 'expcompile: time is nearly up; asking the ranks to checkpoint' >&2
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
        unit_state=REQUEUED
        exit 143
    elif [[ $job == *' PreemptTime='[0-9]* && ($2 == srun || -n $terminated) ]]; then
        : # Slurm sent TERM to the launcher too, so the exit status says nothing
    elif [[ -n $terminated ]]; then
        unit_state=CANCELLED
        exit 143
    elif ! kill -0 "$1" 2>/dev/null; then
        wait "$1" && has_taken_warning || return 0
    fi
    unit_state=CANCELLED
    [[ ! -e ${EXPCOMPILE_SWEEP_DIR:-$EXPCOMPILE_RUN_DIR}/cancelled ]] || exit 143
    ((restarts < max_restarts)) || time_out "interrupted again after max_restarts ($max_restarts) restarts"
    trap '' TERM
    stop_tree
    unit_state=REQUEUED
    write_status REQUEUED 143
    echo "expcompile: requeueing job $batch_job" >&2
    own_slurm scontrol requeue "$batch_job" || time_out 'interrupted, and Slurm refused to requeue the job'
    exit 143
}

has_taken_warning() { # some rank has; only such a rank can have stopped early
    set -- "$EXPCOMPILE_UNIT_DIR"/ranks/*.warned
    [[ -e $1 ]]
}

relay_warning() { # COMMAND...: runs a rank, and turns the first WINCH that it can take into its own signal
    local program=''
    [[ $* != *python* ]] || program=python # not a profiler or `uv run` before it
    "$@" <&0 &
    trap '[[ -e $log.warned ]] || warn_rank $! "$program"' WINCH
    while kill -0 $! 2>/dev/null; do wait $!; done
    trap - WINCH
    wait $!
}

warn_rank() { # PID PROGRAM
    local signal pids
    for signal in "${requeue_signals[@]}"; do
        pids=$(find_handlers "$1" "$2" "$(kill -l "$signal")")
        # shellcheck disable=SC2086  # a list of process ids
        [[ -z $pids ]] || { echo "$signal" >"$log.warned"; kill -s "$signal" $pids; return; }
    done
}

find_handlers() { # PID PROGRAM SIGNAL_NUMBER: the outermost processes that run such a program and catch the signal
    local program=$2 path caught file
    path=$(readlink "/proc/$1/exe") && caught=$(grep -s ^SigCgt "/proc/$1/status") || return 0
    ! grep -qsx pt_data_worker "/proc/$1/comm" || return 0 # PyTorch's own handler for TERM only ends the worker
    [[ ${path##*/} != *python* ]] || program=python        # what Python starts in another language is a helper
    caught=$((0x${caught: -8}))
    [[ -n $program ]] || ((!(caught >> 25 & 1))) || caught=0 # bash with an EXIT trap catches all, even VTALRM, and dies
    if [[ ${path##*/} == *"$program"* ]] && ((caught >> ($3 - 1) & 1)); then echo "$1"; return; fi
    while read -r file; do
        find_handlers "${file//[!0-9]/}" "$program" "$3"
    done < <(grep -ls "^PPid:[[:space:]]*$1\$" /proc/[0-9]*/status)
}

has_stopped_for_warning() { # STATUS: the rank ended as the signal would have ended it, or lost a peer that had stopped
    has_taken_warning && { [[ $1 =~ ^(138|140|143)$ ]] || tail -n 5 "$log.err" | grep -qE 'Connection (closed|reset) by|remote process exited'; }
}
