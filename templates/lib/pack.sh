run_packed_points() { # MASK_VARIABLE ROW...: side by side, each on its own share of the job's GPUs
    local row gpus first=0 number pids=() folder folders=() status=0
    trap 'kill "${pids[@]}" 2>/dev/null; wait; exit 143' TERM
    for row in "${@:2}"; do
        IFS=$'\t' read -r folder _ _ gpus _ <<<"$row"
        (run_point "$row" pin_gpus "$1" "$(seq -s , "$first" $((first + gpus - 1)))") &
        pids+=($!) folders+=("$EXPCOMPILE_RUN_DIR/$folder") first=$((first + gpus))
    done
    for number in "${!pids[@]}"; do wait "${pids[number]}" || await_keeper "${folders[number]}" $? || status=$?; done
    return "$status"
}
