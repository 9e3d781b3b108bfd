begin_stage() { # NAME FINGERPRINT: from here on, output also goes to the stage's own log
    local folder=$EXPCOMPILE_RUN_DIR/stages/$1
    claim_task "$folder"
    # The copiers are detached and outlive a signal, so that the last lines are kept too.
    if [[ /dev/stdout -ef /dev/stderr ]]; then
        exec > >(trap '' INT TERM HUP USR1; tee -a "$folder/log.out" <&0 &) 2>&1
    else
        exec > >(trap '' INT TERM HUP USR1; copy_lines "$folder/log.out" <&0 &) \
            2> >(trap '' INT TERM HUP USR1; copy_lines "$folder/log.out" <&0 >&2 &)
    fi
    begin_task "$folder" "$2"
}

copy_lines() { # LOG: like tee, but the log gets only whole lines, so that two streams can share it
    { tee /dev/fd/4 4>&1 >&3 | LC_ALL=C grep --line-buffered -a '' >>"$1"; } 3>&1
}
