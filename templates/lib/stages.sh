# shellcheck shell=bash
run_stage() { # POSITION NAME MARK FUNCTION
    local folder=$EXPCOMPILE_RUN_DIR/stages/$2 started=$SECONDS status cause
    if is_done "$folder" "$3"; then
        echo "[$1] $2: done already" >&2
        return
    fi
    echo "[$1] $2: started" >&2
    (begin_stage "$2" "$3" && "$4") <&0 &
    wait $!
    status=$?
    cause=$(sed -n 's/^cause=//p' "$folder/status.txt")
    ((status == 0)) || fail "$status" "stage $2 failed: ${cause:-exit status $status}; its log is $folder/log.out"
    echo "[$1] $2: ${cause:-finished after $((SECONDS - started)) s}" >&2
}

begin_stage() { # NAME MARK: from here on, output also goes to the stage's own log
    local folder=$EXPCOMPILE_RUN_DIR/stages/$1
    claim_unit "$folder"
    # The copiers are detached and outlive a signal, so that the last lines are kept too.
    exec > >(trap '' INT TERM HUP USR1; tee -a "$folder/log.out" <&0 &) \
        2> >(trap '' INT TERM HUP USR1; tee -a "$folder/log.out" <&0 >&2 &)
    begin_unit "$folder" "$2"
}
