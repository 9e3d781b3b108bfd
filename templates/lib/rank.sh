# shellcheck shell=bash
# shellcheck disable=SC2154  # unit.sh sets first_path
prepare_rank_logs() {
    local PATH=$first_path code=("$(declare -f run_rank)")
    # if requeue
    code+=("$(declare -p requeue_signals; declare -f relay_warning warn_rank find_handlers has_stopped_for_warning has_taken_warning)")
    # end if
    write_atomic "$EXPCOMPILE_UNIT_DIR/rank.sh" printf '%s\n' '#!/bin/bash' "${code[@]}" 'run_rank "$@"'
    chmod +x "$EXPCOMPILE_UNIT_DIR/rank.sh"
    mkdir -p "$EXPCOMPILE_UNIT_DIR/ranks"
    rm -f "$EXPCOMPILE_UNIT_DIR"/ranks/*.{exit,warned}
}

run_rank() { # COMMAND...: copies the rank's output to ranks/RANK.out and .err, and notes how it ended
    local log=$EXPCOMPILE_UNIT_DIR/ranks/${RANK:-0} status out err
    [[ $1 != -u ]] || set -- "$EXPCOMPILE_PYTHON" "$@" # torchrun calls this in place of the interpreter
    unset PYTHON_EXEC
    echo "${SLURMD_NODENAME:-$HOSTNAME}" >"$log.node"
    trap : INT TERM HUP USR1 USR2 # the rank gets these too; outlive it
    exec 3> >(trap '' INT TERM HUP USR1 USR2; exec tee -a "$log.out")
    out=$!
    exec 4> >(trap '' INT TERM HUP USR1 USR2; exec tee -a "$log.err" >&2 3>&-)
    err=$!
    # if requeue
    set -- relay_warning "$@"
    # end if
    "$@" >&3 2>&4 3>&- 4>&-
    status=$?
    exec 3>&- 4>&-
    echo "$status" >"$log.exit"
    for _ in {1..50}; do # an orphan may hold the pipes open for ever
        kill -0 "$out" 2>/dev/null || kill -0 "$err" 2>/dev/null || break
        sleep 0.02
    done
    # if requeue
    ! has_stopped_for_warning "$status" || { status=0; echo 0 >"$log.exit"; }
    # end if
    exit "$status"
}

require_ranks() { # COUNT: for a launcher that may exit 0 though its ranks did not
    local PATH=$first_path succeeded
    succeeded=$(grep -lsx 0 "$EXPCOMPILE_UNIT_DIR"/ranks/*.exit | wc -l)
    ((succeeded >= $1)) || fail 1 "the launcher exited 0, but only $succeeded of $1 ranks succeeded"
}

read_deepspeed_env() { # VARIABLE...: these keep their values. DeepSpeed reads the file only when it uses ssh.
    local file name value
    for file in ~/"${DS_ENV_FILE:-.deepspeed_env}" "${DS_ENV_FILE:-.deepspeed_env}"; do
        [[ ! -f $file ]] || while IFS='=' read -r name value || [[ -n $name ]]; do
            read -r name <<<"$name"
            read -r value <<<"${value%$'\r'}"
            [[ $name =~ ^[A-Za-z_][A-Za-z0-9_]*$ && " $* " != *" $name "* ]] || continue
            [[ $value == [\"\']* ]] || value=\"$value\"
            eval "export $name=$value" # DeepSpeed hands it to a shell too
        done <"$file"
    done
}
