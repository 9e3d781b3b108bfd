is_run_folder() { [[ -f $1/record.json || -f $1/started.txt ]]; }

link_log() { # STEM: links STEM.out and STEM.err to Slurm's logs, wherever they are
    local out=/proc/$$/fd/1 err=/proc/$$/fd/2
    [[ ! -f $out || $out -ef $1.out ]] || ln -sf "$(readlink "$out")" "$1.out"
    [[ ! -f $err || $err -ef $out || $err -ef $1.err ]] || ln -sf "$(readlink "$err")" "$1.err"
}

claim_task() { # FOLDER: the first job to come for it does the work, also after a requeue. mkdir is atomic on NFS too.
    local PATH=$first_path mine=$1/claim/${batch_job:-$HOSTNAME:$$} reason='another job has claimed it'
    is_run_folder "$task_run" || fail 2 "the run folder $task_run has been moved or deleted"
    [[ -d $1 ]] || mkdir -p "$1" || fail 1 "cannot make $1"
    [[ -z $task_claimed ]] || return 0 # a claim covers the tasks within it
    if [[ -e $task_run/attempts/$task_attempt || -e $task_run/cancelled ]]; then
        reason='its run was cancelled or started again'
    elif mkdir "$1/claim" 2>/dev/null && [[ ! -e $1/status.txt ]] || [[ ! -d $1/claim || -e $mine ]]; then
        : >>"$mine" || fail 1 "cannot write $1/claim"
        exec {task_claimed}<"$1/claim" # /proc then shows which processes still work on the task
    fi
    # Slurm 24.11 restarts a job that was once preempted even after it has finished.
    grep -qsx state=COMPLETED "$1/status.txt" && reason='it has finished' task_claimed=''
    [[ -z $task_claimed ]] || return 0
    [[ /proc/$$/fd/2 -ef $1/log.err ]] || echo "expcompile: not running $1, since $reason" >&2
    [[ $reason == 'it has finished' ]] # or what waits for this job would start too early
    exit
}
