run_point() { # ROW [COMMAND...]: a row of units.tsv, and what to do first within the point. The shell is its own.
    local _point # folder, function, fingerprint, GPUs, label, values...
    IFS=$'\t' read -ra _point <<<"$1"
    export EXPCOMPILE_SWEEP_DIR=$EXPCOMPILE_RUN_DIR EXPCOMPILE_RUN_DIR=$EXPCOMPILE_RUN_DIR/${_point[0]}
    is_done "$EXPCOMPILE_RUN_DIR" "${_point[2]}" && exit 0
    claim_task "$EXPCOMPILE_RUN_DIR"
    if [[ ${local_serial-} == true ]]; then
        exec > >(trap '' INT TERM HUP; tee -a "$EXPCOMPILE_RUN_DIR/log.out" <&0 &) 2>&1
    else
        exec >>"$EXPCOMPILE_RUN_DIR/log.out" 2>&1
    fi
    begin_task "$EXPCOMPILE_RUN_DIR" "${_point[2]}"
    "${@:2}"
    "${_point[1]}" "${_point[@]:5}"
}
