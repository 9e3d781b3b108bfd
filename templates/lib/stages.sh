run_stage() { # POSITION NAME FINGERPRINT FUNCTION
    local folder=$EXPCOMPILE_RUN_DIR/stages/$2 started=$SECONDS status cause
    if is_done "$folder" "$3"; then
        echo "[$1] $2: done already" >&2
        return
    fi
    echo "[$1] $2: started" >&2
    (begin_stage "$2" "$3" && "$4") <&0 &
    wait $! || await_keeper "$folder" $?
    status=$?
    cause=$(sed -n 's/^cause=//p' "$folder/status.txt")
    ((status == 0)) || fail "$status" "stage $2 failed: ${cause:-exit status $status}; its log is $folder/log.out"
    echo "[$1] $2: ${cause:-finished after $((SECONDS - started)) s}" >&2
}
