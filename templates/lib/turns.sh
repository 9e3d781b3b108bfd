# Runs take turns at a path that they create. Each adds the next of the links MARKER.1, MARKER.2, ..., which names its stage.
# Making a link is atomic on NFS too. None is removed, since a live run may just have taken a dead one's place.
# Only a task that is seen at work, and is not waiting itself, is awaited without end. So no deadlock is possible.
take_turn() { # INDEX
    local marker=${markers[$1]} stage=${EXPCOMPILE_UNIT_DIR%"/worker_${EXPCOMPILE_WORKER_ID-none}"} PATH=$first_path
    local next last taken='' nap=0 patience=300 seen
    mkdir -p "${marker%/*}"
    until [[ $taken ]]; do
        next=1
        while [[ -L $marker.$next ]]; do next=$((next + 1)); done
        last=$(readlink "$marker.$((next - 1))")
        if [[ $last == "$stage" && $stage != "$EXPCOMPILE_UNIT_DIR" ]]; then
            taken=yes # by another worker
        elif ! is_at_work "$last"; then
            if ln -sT "$stage" "$marker.$next" 2>/dev/null || [[ ! -L $marker.$next ]]; then taken=yes; fi # or none can be made here
        elif ((patience < 0)) || { [[ $seen != ending ]] && ! grep -qsx "fingerprint=$task_fingerprint" "$last"/{,worker_*/}status.txt; }; then
            refuse_to_share "$1" "$last"
        else
            ((nap)) || begin_waiting "waiting for $last, which is making ${created[$1]}"
            nap=$((nap < 15 ? 2 * nap + 1 : 30))
            if [[ $seen == working ]]; then patience=300; else patience=$((patience - nap)); fi
            sleep "$nap"
        fi
    done
    ((nap == 0)) || write_status RUNNING
}

begin_waiting() { # CAUSE
    local task_cause=$1
    echo "expcompile: $1" >&2
    write_status RUNNING
    # The other may need the GPUs that the dispatcher has just claimed for this task.
    [[ -z ${_gpu_settling-} ]] || { (echo >&"$_gpu_settling") 2>/dev/null; gpus_are_lent=yes; }
}

take_gpus_back() {
    local id
    [[ ${gpus_are_lent-} ]] || return 0
    _gpu_pool=() _gpu_points=()
    while read -rd, id; do _gpu_pool[id]=1; done <<<"${pinned_gpus-},"
    wait_for_gpus "${#_gpu_pool[@]}"
}

require_unused() { # INDEX: the later stages of a live run read what is there
    local link stage run PATH=$first_path
    for link in "${markers[$1]}".[1-9]*; do
        [[ -e $link/.created ]] && stage=$(readlink "$link") && find_run "$stage" && goes_on "$run" && refuse_to_share "$1" "$stage"
    done
}

refuse_to_share() { # INDEX STAGE
    printf 'expcompile: retry once that run has ended, or put the values in the path. If it has died: rm %q.*\n' "${markers[$1]}" >&2
    fail 1 "another run is using ${created[$1]}: $2"
}

find_run() { # STAGE: sets `run`, and fails if that is this run, or is gone
    run=${1%/stages/*}
    is_run_folder "$run" || run=${run%/points/*}
    [[ $1 ]] && is_run_folder "$run" && [[ ! $run -ef $task_run ]]
}

is_at_work() { # STAGE: it has begun, and may still write. Sets `seen`, as look_at does.
    local run file asked='' queue found='' states=''
    if [[ $1 && ! -e $1 ]] && grep -qsFz "EXPCOMPILE_TREE=$1/" /proc/[0-9]*/environ; then # its folder was moved or deleted
        seen=ending
        return
    fi
    find_run "$1" && [[ ! -e $1/.created ]] || return 1
    for file in "$1"/{,worker_*/}status.txt; do
        seen=''
        [[ ! -s $file ]] || has_completed "$file" || look_at "${file%/*}"
        [[ $seen != working ]] || return 0
        found=${seen:-$found}
        if has_completed "$file"; then states=${states:-finished}; elif [[ -s $file ]]; then states=unfinished; fi
    done
    [[ $states != finished ]] || ! goes_on "$run" || found=idle # its other workers are queued
    seen=$found
    [[ $seen ]]
}

has_completed() { local line; [[ -s $1 ]] && read -r line <"$1" && [[ $line == state=COMPLETED ]]; }

look_at() { # FOLDER: sets `seen` to working, idle (waiting, queued or out of sight) or ending, and fails if the task is gone
    local line open
    local -A status=([state]='' [job]='' [pid]='' [nodes]='' [end]='' [cause]='')
    seen=''
    while IFS= read -r line; do [[ $line != ?*=* ]] || status[${line%%=*}]=${line#*=}; done <"$1/status.txt"
    if [[ ${status[job]} ]] && ask_slurm "${status[job]%_*}"; then
        line=$(sed -n "s/^${status[job]} //p" <<<"$queue")
        case $line in RUNNING) seen=working ;; COMPLETING) seen=ending ;; PENDING | CONFIGURING | SUSPENDED | STOPPED | REQUEUE*) seen=idle ;; esac
    elif [[ -z ${status[job]} && ${status[nodes]} == "${SLURM_JOB_NODELIST:-$HOSTNAME}" && -O $1 ]]; then
        outlives_script "$1" && seen=working
        for open in "/proc/${status[pid]}"/fd/[1-9]?; do [[ ! $open -ef $1 ]] || seen=working; done
    elif [[ ${status[state]} == R* ]]; then # silence from Slurm or from another machine is no end
        seen=idle
    elif [[ ${status[state]} != FAILED ]] && (($(date +%s) - ${status[end]:-0} < 290)); then
        seen=ending
    fi
    # A script records a cancel at once, and its program ends some time later.
    [[ $seen != working || ${status[state]} == RUNNING ]] || seen=ending
    [[ $seen != working || -z ${status[cause]} ]] || seen=idle
    [[ $seen ]]
}

goes_on() { # RUN: it may yet run a stage
    local folder fingerprint asked='' queue='' seen
    [[ ! -e $1/cancelled ]] || return 1
    if [[ -e $1/status.txt ]]; then # one script runs all its stages
        ! has_completed "$1/status.txt" && look_at "$1" && [[ $seen != ending ]]
    else
        (while IFS=$'\t' read -r folder _ fingerprint _; do is_done "$1/$folder" "$fingerprint" || exit; done) <"$1/units.tsv" && return 1
        ask_slurm "$(sed -n 's/^ *"id": "\([0-9]\+\)".*/\1/p' "$1/record.json" | paste -sd,)" || return 0
        [[ $queue =~ PENDING|CONFIGURING|RUNNING|SUSPENDED|STOPPED|REQUEUE ]]
    fi
}

ask_slurm() { # JOBS: sets `queue` to lines of JOB STATE, and fails if Slurm is silent. An array's jobs share an answer.
    [[ $1 == "$asked" ]] || queue=$(unset SLURM_CLUSTERS "${!SQUEUE_@}" && squeue -ahr -o '%i %T' -j "$1" 2>&1) ||
        [[ $queue == *'Invalid job id specified'* ]] || queue=silent
    asked=$1
    [[ $queue != silent ]]
}
