run_point() { # ROW [COMMAND...]: a row of units.tsv, and what to do first within the task. The shell is its own.
    local _point _folder # folder, function, fingerprint, GPUs, label, values...
    IFS=$'\t' read -ra _point <<<"$1"
    ((${#_point[@]})) || fail 2 'the run has no such task'
    export EXPCOMPILE_SWEEP_DIR=$EXPCOMPILE_RUN_DIR
    _folder=$EXPCOMPILE_SWEEP_DIR/${_point[0]}
    [[ ${_point[0]} != points/* ]] || EXPCOMPILE_RUN_DIR+=/${_point[0]%%/stages/*} # a point's stages share its folder
    is_done "$_folder" "${_point[2]}" && exit 0
    claim_task "$_folder"
    if [[ ${local_serial-} == true ]]; then
        exec > >(trap '' INT TERM HUP; tee -a "$_folder/log.out" <&0 &) 2>&1
    else
        exec >>"$_folder/log.out" 2>&1
    fi
    begin_task "$_folder" "${_point[2]}"
    "${@:2}"
    "${_point[1]}" "${_point[@]:5}"
}
