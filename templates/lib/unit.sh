# shellcheck shell=bash
first_path=$PATH # the bookkeeping must work whatever the set-up makes of PATH

fail() { # STATUS MESSAGE
    unit_cause=$2
    printf 'expcompile: %s\n' "$2" >&2
    exit "$1"
}

write_atomic() { # FILE COMMAND...: by rename, so that no reader sees half a file
    local file=$1 draft=$1.$HOSTNAME.$BASHPID PATH=$first_path
    shift
    { [[ -d ${file%/*} ]] || mkdir -p "${file%/*}"; } && "$@" >"$draft" && mv -f "$draft" "$file" && return
    rm -f "$draft"
    fail 1 "cannot write $file"
}

open_run() { # PREFIX [FOLDER TABLE ATTEMPT]: `expcompile submit` and `run` pass a folder that they have made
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
    unit_run=$EXPCOMPILE_RUN_DIR unit_attempt=${4:-1} unit_claimed=''
    # if units
    if [[ -n $batch_job && -n ${3-}${SLURM_ARRAY_TASK_ID-} ]]; then
        mkdir -p "$unit_run/slurm" && : >"$unit_run/slurm/$batch_job.started"
        link_log "$unit_run/slurm/$batch_job"
    fi
    # end if
}

link_log() { # STEM: leads to Slurm's logs, wherever they are
    local out=/proc/$$/fd/1 err=/proc/$$/fd/2
    [[ ! -f $out || $out -ef $1.out ]] || ln -sf "$(readlink "$out")" "$1.out"
    [[ ! -f $err || $err -ef $out || $err -ef $1.err ]] || ln -sf "$(readlink "$err")" "$1.err"
}

claim_unit() { # FOLDER: the first job to come for it does the work, also after a requeue. mkdir is atomic on NFS too.
    local PATH=$first_path mine=$1/claim/${batch_job:-$HOSTNAME:$$} reason='another job has claimed it'
    [[ -f $unit_run/record.json ]] || fail 2 "the run folder $unit_run has been moved or deleted"
    [[ -d $1 ]] || mkdir -p "$1" || fail 1 "cannot make $1"
    [[ -z $unit_claimed ]] || return 0 # a claim covers the units within it
    if [[ -e $unit_run/attempts/$unit_attempt || -e $unit_run/cancelled ]]; then
        reason='its run was cancelled or started again'
    elif mkdir "$1/claim" 2>/dev/null && [[ ! -e $1/status.txt ]] || [[ ! -d $1/claim || -e $mine ]]; then
        : >>"$mine" || fail 1 "cannot write $1/claim"
        exec {unit_claimed}<"$1/claim" # /proc then shows which processes are still at it
    fi
    # Slurm 24.11 restarts a job that was once preempted even after it has finished.
    grep -qsx state=COMPLETED "$1/status.txt" && reason='it has finished' unit_claimed=''
    [[ -z $unit_claimed ]] || return 0
    [[ /proc/$$/fd/2 -ef $1/log.err ]] || echo "expcompile: not running $1, since $reason" >&2
    [[ $reason == 'it has finished' ]] # or what waits for this job would start too early
    exit
}

begin_unit() { # FOLDER [FINGERPRINT]: from here on, how this shell ends is written to FOLDER/status.txt
    claim_unit "$1"
    [[ -z $batch_job || $1 != "$unit_run" ]] || link_log "$1/log"
    export EXPCOMPILE_UNIT_DIR=$1 EXPCOMPILE_TREE=$1/
    exec {unit_descriptor}<"$1" # it follows the folder if that is moved
    unit_fingerprint=${2-} unit_cause='' unit_state='' unit_pid=$BASHPID unit_earlier=''
    [[ ${SLURM_RESTART_COUNT:-0} == 0 || ! -s $1/status.txt ]] || unit_earlier=$(PATH=$first_path awk -F= '
        { v[$1] = $2 } END { print v["earlier"] + (v["end"] ? v["end"] - v["start"] : 0) }' "$1/status.txt")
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
    local now text file=$EXPCOMPILE_UNIT_DIR/status.txt
    [[ $EXPCOMPILE_UNIT_DIR -ef /proc/self/fd/$unit_descriptor ]] || file=/proc/self/fd/$unit_descriptor/status.txt
    printf -v now '%(%s)T' -1
    printf -v text '%s\n' "state=$1" "exit=${2-}" "fingerprint=$unit_fingerprint" "start=$unit_start" "end=${2:+$now}" \
        "job=$batch_job" "pid=$unit_pid" "nodes=${SLURM_JOB_NODELIST:-$HOSTNAME}" "restarts=${SLURM_RESTART_COUNT:-0}" \
        "earlier=$unit_earlier" "cause=${unit_cause//$'\n'/ }"
    # A full disk still takes the end, written over the start.
    (write_atomic "$file" printf %s "$text") || { [[ -n ${2-} && -s $file ]] && printf %s "$text" 1<>"$file"; } || exit 1
}

end_unit() {
    local status=$?
    trap '' INT TERM HUP USR1
    if [[ -z $unit_state ]]; then
        if ((status == 0)); then unit_state=COMPLETED; else unit_state=FAILED; fi
    fi
    (write_status "$unit_state" "$status")
    stop_tree
    # if snapshot
    [[ -z ${snapshot_shell-} ]] || leave_snapshot
    # end if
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
    await_program $! "$1"
}

await_program() { # PID [NAME]: a failure ends this shell with its status
    wait "$1"
    local status=$?
    ((status != 143)) || PATH=$first_path sleep 1 # this shell's own TERM may be on its way
    exit_if_interrupted "${2-}"
    ((status == 0)) || exit "$status"
}

exit_if_interrupted() { # NAME: Slurm signals the program before this shell, and the program may answer by exiting 0
    local PATH=$first_path job=${SLURM_ARRAY_JOB_ID:-${SLURM_JOB_ID-}}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
    if [[ -n $job ]]; then
        job=$(unset SLURM_CLUSTERS SLURM_TIME_FORMAT && scontrol --oneliner show job "$job" 2>/dev/null)
        [[ $job == *' JobState='* ]] || sleep 1 || sleep 1 # with no answer, wait for the signal itself
    fi
    [[ $job == *' JobState=COMPLETING '* || ($1 == srun && $job == *' PreemptTime='[0-9]*) ]] ||
        [[ -e $unit_run/cancelled || -e $EXPCOMPILE_UNIT_DIR/cancelled ]] || return 0
    unit_state=CANCELLED
    exit 143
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
