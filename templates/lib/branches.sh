run_branch() { # EARLIER POSITION NAME FINGERPRINT FUNCTION: a failure stops only the stages that wait for this one
    local name
    for name in ${failed_stages[@]+"${failed_stages[@]}"}; do
        [[ " $1 " == *" $name "* ]] && echo "[$2] $3: not run, since $name failed" >&2 && return
    done
    (run_stage "${@:2}") <&0 &
    wait $! || failed_status=$? failed_stages+=("$3")
}

end_branches() { [[ -z ${failed_status-} ]] || fail "$failed_status" "failed: ${failed_stages[*]}"; }
