# shellcheck shell=bash
first_path=$PATH # the bookkeeping must work whatever the set-up makes of PATH

fail() { # STATUS MESSAGE
    unit_cause=$2
    printf 'expcompile: %s\n' "$2" >&2
    exit "$1"
}

write_whole() { # FILE COMMAND...: by rename, so that no reader sees half a file
    local file=$1 draft=$1.$HOSTNAME.$BASHPID PATH=$first_path
    shift
    { [[ -d ${file%/*} ]] || mkdir -p "${file%/*}"; } && "$@" >"$draft" && mv -f "$draft" "$file" && return
    rm -f "$draft"
    fail 1 "cannot write $file"
}

open_run() { # PREFIX [FOLDER]: `expcompile submit` and `run` pass a folder that they have made
    batch_job=
    if [[ $0 == */slurm_script ]]; then
        batch_job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
    fi
    export EXPCOMPILE_RUN_DIR=${2-} PYTHONUNBUFFERED=${PYTHONUNBUFFERED-1}
    [[ -z ${2-} || -f $2/record.json ]] || fail 2 "this script takes no arguments, and $2 is not its run folder"
    # if own_folder
    [[ -n $EXPCOMPILE_RUN_DIR ]] || new_run "$1"
    # end if
    # if given_folder
    [[ -n $EXPCOMPILE_RUN_DIR ]] || fail 2 'this script belongs to a run folder; start it with expcompile retry'
    # end if
    [[ -n $batch_job ]] || return 0

    # Link Slurm's logs from the run folder, wherever they are.
    local log=$EXPCOMPILE_RUN_DIR/log out=/proc/$$/fd/1 err=/proc/$$/fd/2
    # if units
    if [[ -e $EXPCOMPILE_RUN_DIR/units.tsv && ( -n ${3-} || -n ${SLURM_ARRAY_TASK_ID-} ) ]]; then
        log=$EXPCOMPILE_RUN_DIR/slurm/$batch_job
        mkdir -p "${log%/*}"
    fi
    # end if
    [[ ! -f $out || $out -ef $log.out ]] || ln -sf "$(readlink "$out")" "$log.out"
    [[ ! -f $err || $err -ef $out || $err -ef $log.err ]] || ln -sf "$(readlink "$err")" "$log.err"
}

begin_unit() { # FOLDER [FINGERPRINT]: from here on, how this shell ends is written to FOLDER/status.txt
    # Slurm 24.11 restarts a job that was once preempted even after it has finished.
    if [[ -n $batch_job && ${SLURM_RESTART_COUNT:-0} != 0 ]] && grep -qsx state=COMPLETED "$1/status.txt"; then
        echo 'expcompile: this had finished before the restart, so it is not run again' >&2
        exit 0
    fi
    export EXPCOMPILE_UNIT_DIR=$1 EXPCOMPILE_TREE=$1/
    unit_fingerprint=${2-} unit_cause='' unit_state=''
    # if setup_code
    users_exit_trap=''
    # end if
    printf -v unit_start '%(%s)T' -1
    trap end_unit EXIT
    trap 'unit_state=CANCELLED; exit 130' INT
    trap 'unit_state=CANCELLED; exit 143' TERM HUP
    write_status RUNNING
}

write_status() { # STATE [EXIT_STATUS]
    local now
    printf -v now '%(%s)T' -1
    write_whole "$EXPCOMPILE_UNIT_DIR/status.txt" printf '%s\n' "state=$1" "exit=${2-}" \
        "fingerprint=$unit_fingerprint" "start=$unit_start" "end=${2:+$now}" "job=$batch_job" "pid=$$" \
        "nodes=${SLURM_JOB_NODELIST:-$HOSTNAME}" "restarts=${SLURM_RESTART_COUNT:-0}" "cause=${unit_cause//$'\n'/ }"
}

end_unit() {
    local status=$?
    trap '' INT TERM HUP USR1
    if [[ -z $unit_state ]]; then
        if ((status == 0)); then unit_state=COMPLETED; else unit_state=FAILED; fi
    fi
    (write_status "$unit_state" "$status")
    stop_tree
    # if setup_code
    [[ -z $users_exit_trap ]] || (eval "$users_exit_trap")
    # end if
    exit "$status"
}

after_setup() { # the user's code may have changed the shell's options, or put its own EXIT trap in place of ours
    set +eu
    eval "set -- $(trap -p EXIT)"
    [[ ${3-} == end_unit ]] || users_exit_trap=${3-}
    trap end_unit EXIT
}

supervise() { # COMMAND...: in the background, because bash runs traps only while it waits
    "$@" <&0 &
    await_program $!
}

await_program() { # PID: a failure ends this shell with its status
    wait "$1"
    local status=$?
    # Slurm signals the program before this shell. Wait for our own TERM, or a cancel would read as its own end.
    ((status != 143)) || PATH=$first_path sleep 1
    [[ -z ${SLURM_JOB_ID-} ]] || PATH=$first_path sleep 0.25 || PATH=$first_path sleep 1 # it was signalled too
    ((status == 0)) || exit "$status"
}

list_tree() { # ROOT: its descendants, and the orphans in this job that still carry the unit's mark
    local self=$BASHPID PATH=$first_path file marked=
    export -n EXPCOMPILE_TREE
    while read -r file; do
        [[ $(grep -asz '^SLURM_JOB_ID=' "$file" | tr -dc 0-9) == "${SLURM_JOB_ID-}" ]] && marked+=" ${file//[!0-9]/}"
    done < <(grep -lsFz "EXPCOMPILE_TREE=$EXPCOMPILE_TREE" /proc/[0-9]*/environ)
    cat /proc/[0-9]*/stat 2>/dev/null | awk -v root="$1" -v self="$self" -v marked="$marked " '
        { pid = $1; sub(/.*\) /, "") }
        $1 != "Z" { parent[pid] = $2; pids[++count] = pid }
        END {
            for (i = 1; i <= count; i++) {
                for (p = pids[i]; p in parent && p != root && p != self; ) p = parent[p]
                if (p != self && pids[i] != root && (p == root || index(marked, " " pids[i] " "))) print pids[i]
            }
        }'
}

stop_tree() { # TERM everything that the unit started, and KILL what is left after ten seconds
    local root=$BASHPID deadline=$((SECONDS + 10)) signal=TERM pids
    local mark=EXPCOMPILE_TREE=$EXPCOMPILE_TREE PATH=$first_path
    # Usually nothing is left, which one grep can tell.
    jobs %% &>/dev/null || EXPCOMPILE_TREE='' grep -qsFz "$mark" /proc/[0-9]*/environ || return 0
    # shellcheck disable=SC2086  # a list of process ids
    while pids=$(list_tree "$root") && [[ -n $pids ]] && ((SECONDS < deadline + 3)); do
        ((SECONDS < deadline)) || signal=KILL
        kill -s "$signal" $pids 2>/dev/null
        signal=0
        sleep 0.05
    done
}
