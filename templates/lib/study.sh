run_study_task() { # ROW: a row of units.tsv. The shell is its own.
    local _task _folder # folder, function, fingerprint, GPUs, label, values..., [what it comes after], {its point}
    IFS=$'\t' read -ra _task <<<"$1"
    ((${#_task[@]})) || fail 2 'the study has no such task'
    _folder=$EXPCOMPILE_RUN_DIR/${_task[0]} task_after=()
    [[ ${_task[-2]} != \[* ]] || IFS='[ ]' read -ra task_after <<<"${_task[-2]#\[}"
    export EXPCOMPILE_SWEEP_DIR=$EXPCOMPILE_RUN_DIR
    [[ ${_task[0]} != points/* ]] || EXPCOMPILE_RUN_DIR+=/${_task[0]%%/stages/*}
    is_done "$_folder" "${_task[2]}" && exit 0
    claim_task "$_folder"
    if [[ ${local_serial-} == true ]]; then
        exec > >(trap '' INT TERM HUP; tee -a "$_folder/log.out" <&0 &) 2>&1
    else
        exec >>"$_folder/log.out" 2>&1
    fi
    begin_task "$_folder" "${_task[2]}"
    [[ ${_folder%/*} == "$EXPCOMPILE_RUN_DIR/stages" ]] || _folder=${_folder%/*} # a worker's stage
    printf '%s\n' "${_task[-1]}" >"$_folder/point.json" || fail 1 "cannot write $_folder/point.json"
    "${_task[1]}" "${_task[@]:5}"
}
