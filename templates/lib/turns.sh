# Runs take turns at a path that they create. Each adds the next of the links MARKER.1, MARKER.2, ..., which names its stage.
# Making a link is atomic on NFS too. None is removed, since a live run may just have taken a dead one's place.
take_turn() { # INDEX: it waits for a stage that is making the same
    local marker=${markers[$1]} stage=${EXPCOMPILE_UNIT_DIR%"/worker_${EXPCOMPILE_WORKER_ID-none}"} PATH=$first_path
    local next=1 last='' waits=0 running
    mkdir -p "${marker%/*}"
    until [[ $last == "$stage" ]]; do
        if [[ -L $marker.$next ]]; then
            while [[ -L $marker.$next ]]; do next=$((next + 1)); done
            last=$(readlink "$marker.$((next - 1))")
        elif ! is_at_work "$last"; then
            ln -sT "$stage" "$marker.$next" 2>/dev/null || [[ -L $marker.$next ]] || last=$stage # no links can be made here
        elif grep -qsx "fingerprint=$task_fingerprint" "${running[@]}"; then
            ((waits++)) || echo "expcompile: waiting for $last, which is making ${created[$1]}" >&2
            sleep $((waits < 30 ? waits : 30))
        else # other values; or its workers are queued, and may need what this job holds
            is_at_work "$last" && refuse_to_share "$1" "$last"
        fi
    done
}

require_unused() { # INDEX: the later stages of a live run read what is there
    local link stage PATH=$first_path
    for link in "${markers[$1]}".[1-9]*; do
        [[ ! -e $link/.created ]] || { stage=$(readlink "$link") && is_live "$stage" && refuse_to_share "$1" "$stage"; }
    done
}

refuse_to_share() { # INDEX STAGE
    printf 'expcompile: retry once that run has ended, or put the values in the path. If it has died: rm %q.*\n' "${markers[$1]}" >&2
    fail 1 "another run is using ${created[$1]}: $2"
}

is_at_work() { # STAGE: it has begun, and neither finished nor failed. Sets `running` to the status files that say so.
    local file state states=''
    running=(/dev/null)
    for file in "$1"/{,worker_*/}status.txt; do
        [[ -n $1 && -s $file ]] && read -r state <"$file" && states+=$state && [[ $state == *RUNNING ]] && running+=("$file")
    done
    [[ -n $states && ! -e $1/.created && ($states == *RUNNING* || -z ${states//state=COMPLETED/}) ]] && is_live "$1"
}

is_live() { # STAGE: it is another run's, which has not ended. Silence from Slurm or from another machine is no end.
    local run=${1%/stages/*} folder fingerprint jobs answer
    is_run_folder "$run" || run=${run%/points/*}
    is_run_folder "$run" && [[ ! $run -ef $task_run ]] || return 1
    if [[ -e $run/status.txt ]]; then # one script runs all its stages
        grep -qxE 'state=(RUNNING|REQUEUED)' "$run/status.txt" || return 1
        jobs=$(sed -n 's/^job=//p' "$run/status.txt")
        if [[ -z $jobs ]]; then
            ! grep -qxF "nodes=${SLURM_JOB_NODELIST:-$HOSTNAME}" "$run/status.txt" || outlives_script "$run"
            return
        fi
    else
        (while IFS=$'\t' read -r folder _ fingerprint _; do is_done "$run/$folder" "$fingerprint" || exit; done) <"$run/units.tsv" && return 1
        jobs=$(sed -n 's/^ *"id": "\([0-9]\+\)".*/\1/p' "$run/record.json" | paste -sd,)
    fi
    answer=$(unset SLURM_CLUSTERS "${!SQUEUE_@}" && squeue -ah -o %T -j "$jobs" 2>&1) || [[ $answer == *'Invalid job id specified'* ]] || return 0
    [[ $answer =~ PENDING|CONFIGURING|RUNNING|SUSPENDED|REQUEUE ]]
}
