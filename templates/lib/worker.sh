begin_worker() { # FOLDER FINGERPRINT ID COUNT: from here on, output goes to the worker's log
    export EXPCOMPILE_WORKER_ID=$3 EXPCOMPILE_WORKER_COUNT=$4
    begin_task "$1" "$2"
    exec >>"$1/log.out" 2>&1
}

name_worker_log() { # FOLDER: gives the log a second name there. Earlier attempts' logs stay in their run folders.
    local own=$EXPCOMPILE_UNIT_DIR/log.out PATH=$first_path
    worker_log=$1/worker_$EXPCOMPILE_WORKER_ID.log
    [[ $worker_log == /* ]] || worker_log=$PWD/$worker_log
    [[ -d $1 ]] || mkdir -p "$1" || fail 1 "cannot make the log folder $1"
    [[ $own -ef $worker_log ]] || ln -f "$own" "$worker_log" 2>/dev/null && return
    # It is on another file system.
    { mv --backup=numbered "$own" "$worker_log" && ln -s "$worker_log" "$own"; } || fail 1 "cannot write $worker_log"
    exec >>"$worker_log" 2>&1
}
