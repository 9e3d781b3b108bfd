# The user's code shares this shell, so these bear any `set` option or IFS, and keep to names of their own.

run_loops() { # FUNCTION: in a shell of its own, so that its traps and its `exit` cannot lose the run's status
    local folder fingerprint
    : >>"$EXPCOMPILE_RUN_DIR/units.tsv"
    supervise _pass_loops "$1"
    while IFS=$'\t' read -r folder _ fingerprint _; do
        is_done "$EXPCOMPILE_RUN_DIR/$folder" "$fingerprint" || exit 1
    done <"$EXPCOMPILE_RUN_DIR/units.tsv"
}

_pass_loops() {
    local -A _pass_count=() _pass_listed=()
    local _pass_folder _pass_shell='' _pass_top=$BASHPID _pass_at_exit='' _pass_notes=$EXPCOMPILE_RUN_DIR/.passes _pass_fd=''
    while IFS=$'\t' read -r _pass_folder _; do _pass_listed[$_pass_folder]=1; done <"$EXPCOMPILE_RUN_DIR/units.tsv"
    trap : EXIT # or `trap -p` would show the run's own
    # A bare `wait` would make bash forget how the passes ended.
    # shellcheck disable=SC2317,SC2329  # the blocks call it
    wait() { if (($#)); then builtin wait "$@"; else await_passes && builtin wait && _pass_await_orphans; fi; }
    shopt -s lastpipe # `... | while read` then stays in this shell
    "$1"
    exit
}

await_passes() {
    _pass_await_orphans
    [[ -z $_run_ready ]] || _run_until _run_idle
}

_pass_await_orphans() { # bash runs no EXIT trap for `done | tee log` or `done &`, so those shells leave their passes
    local _pass_parent _pass_child
    [[ -e $_pass_notes ]] || return 0
    while IFS=' ' read -r _pass_parent _pass_child _; do # the open file tells them from later processes with their ids
        while [[ $_pass_child -ef $_pass_notes && ! $_pass_parent -ef $_pass_notes ]]; do sleep 0.1; done
    done <"$_pass_notes"
}

_pass_own_shell() { # however this shell ends, it first sees its passes out
    local _pass_trap=()
    if [[ $BASHPID == "$_pass_top" ]]; then eval "_pass_trap=($(trap -p EXIT))"; else exec {_pass_fd}>>"$_pass_notes"; fi
    _pass_shell=$BASHPID _pass_at_exit=${_pass_trap[2]-}
    trap '_pass_status=$?; dispatch_finish || :; eval "$_pass_at_exit"; exit "$_pass_status"' EXIT
    trap 'dispatch_stop; exit 143' TERM HUP
}

dispatch_pass() { # FUNCTION VARIABLE...: runs the function as a point that is named by the variables' values
    local _pass_name _pass_label='' _pass_id _pass_row
    [[ $_pass_shell == "$BASHPID" ]] || _pass_own_shell
    for _pass_name in "${@:2}"; do _pass_label+="${_pass_label:+ }$_pass_name=${!_pass_name-}"; done
    _pass_count[.$_pass_label]=$((${_pass_count[.$_pass_label]:-0} + 1))
    [[ ${_pass_count[.$_pass_label]} == 1 && $_pass_label ]] ||
        _pass_label+="${_pass_label:+ }pass=${_pass_count[.$_pass_label]}"
    _pass_id=$(sha256sum <<<"$_pass_label")
    _pass_folder=points/${_pass_id:0:12} _pass_label=${_pass_label//[[:cntrl:]]/ }
    printf -v _pass_row '%s\t' "$_pass_folder" _pass_run "$pass_fingerprint" "$pass_gpus" "$_pass_label"
    _pass_row+=$1
    [[ ${_pass_listed[$_pass_folder]-} ]] || printf '%s\n' "$_pass_row" >>"$EXPCOMPILE_RUN_DIR/units.tsv"
    if is_done "$EXPCOMPILE_RUN_DIR/$_pass_folder" "$pass_fingerprint"; then return 0; fi
    [[ -z $_pass_fd ]] || flock "$_pass_fd" || : # subshells take turns, so that each counts the others' passes
    dispatch "$_pass_label" "$EXPCOMPILE_RUN_DIR/$_pass_folder/log.out" "$pass_gpus" _pass_point "$_pass_row"
    [[ $_pass_fd ]] || return 0
    echo "/proc/$BASHPID/fd/$_pass_fd /proc/$!/fd/$_pass_fd ${_run_gpus[$!]-}" >&"$_pass_fd"
    flock -u "$_pass_fd" || :
}

_run_count() { # for _run_admit, in place of this shell's own count
    local child gpus id IFS=' ,'
    [[ $_pass_fd ]] || return 0
    running=0 _gpu_points=()
    while read -r _ child gpus; do
        if [[ $child -ef $_pass_notes ]]; then
            running=$((running + 1))
            for id in $gpus; do _gpu_points[id]=$((${_gpu_points[id]:-0} + 1)); done
        fi
    done <"$_pass_notes"
}

_pass_point() { # the bookkeeping runs with bash's defaults, and the user's options come back for the pass
    _pass_options=$(set +o) _pass_ifs=${IFS-$' \t\n'}
    [[ $- != *e* ]] || _pass_options+=$'\nset -e' # a command substitution does not report it
    set +eufx +o pipefail +o noclobber
    IFS=$' \t\n'
    unset -f wait
    run_point "$1"
}

_pass_run() { supervise _pass_main "$1"; }

_pass_main() { # a command that the pass sent to the background belongs to it too
    local _pass_job _pass_status _pass_before=${!-}
    IFS=$_pass_ifs
    eval "$_pass_options"
    set +m
    "$1"
    _pass_status=$? IFS=$' \t\n'
    [[ ${!-} == "$_pass_before" ]] || for _pass_job in $(jobs -p) $!; do wait "$_pass_job" || _pass_status=$?; done
    exit "$_pass_status"
}
