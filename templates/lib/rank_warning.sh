print_warning_relay() { # for rank.sh
    declare -p requeue_signals
    declare -f await_exit has_taken_warning relay_warning warn_rank find_handlers has_stopped_for_warning
}

has_taken_warning() { # some rank has; only such a rank can have stopped early. One that surely has not empties its file.
    local file
    for file in "$EXPCOMPILE_UNIT_DIR"/ranks/*.warned; do [[ ! -s $file ]] || return 0; done
    return 1
}

relay_warning() { # COMMAND...: runs a rank, and turns the first WINCH that it can take into its own signal
    local program='' pid wake_up
    [[ $* != *python* ]] || program=python # not a profiler or `uv run` before it
    "$@" <&0 &
    pid=$!
    trap 'wake_up=yes' WINCH
    while wake_up=''; await_exit "$pid"; [[ -n $wake_up ]]; do
        [[ -e $log.warned ]] || warn_rank "$pid" "$program"
    done
    trap - WINCH
    wait "$pid"
}

warn_rank() { # PID PROGRAM
    local signal pids
    for signal in "${requeue_signals[@]}"; do
        pids=$(find_handlers "$1" "$2" "$(kill -l "$signal")")
        # shellcheck disable=SC2086  # a list of process ids
        [[ -z $pids ]] || { echo "$signal $pids" >"$log.warned"; kill -s "$signal" $pids; return; }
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
