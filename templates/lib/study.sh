note_point() { # within run_point: a study's row ends with [what its task comes after] and {its point}
    local stage=$EXPCOMPILE_UNIT_DIR
    task_after=()
    # shellcheck disable=SC2034  # for a stage that gathers
    [[ ${_point[-2]} != \[* ]] || IFS='[ ]' read -ra task_after <<<"${_point[-2]#\[}"
    [[ ${stage%/*} == "$EXPCOMPILE_RUN_DIR/stages" ]] || stage=${stage%/*} # a worker's
    printf '%s\n' "${_point[-1]}" >"$stage/point.json" || fail 1 "cannot write $stage/point.json"
}
