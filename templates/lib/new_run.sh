# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154  # shared with unit.sh and the script
new_run() { # PREFIX: make the run folder, or find the one that this job or its array already has
    local stamp folder number=1 job=${batch_job%_*} link error
    printf -v stamp '%(%Y%m%d-%H%M%S)T' -1
    folder=$1_$stamp link=${1%/*}/.jobs/${1##*/}.$job
    # if units
    [[ -z ${SLURM_ARRAY_TASK_ID-} ]] || name_array_link
    # end if
    # Removing a dead link could remove the one that another task has just made.
    while [[ -L $link && ! -d $link ]]; do link+=+; done
    if [[ -n $job && -d $link && ${SLURM_RESTART_COUNT:-0}${SLURM_ARRAY_TASK_ID-} != 0 ]]; then
        EXPCOMPILE_RUN_DIR=$(readlink "$link")
        return
    fi
    [[ -d ${1%/*} ]] || { mkdir -p "${1%/*}" && echo '*' >"${1%/*}/.gitignore"; }
    until error=$(LC_ALL=C mkdir "$folder" 2>&1); do
        # The task that had this name may have given it back since.
        [[ -e $folder || $error == *'File exists' ]] || fail 1 "cannot make the run folder $folder: ${error##*: }"
        folder=$1_$stamp-$((++number))
    done
    # if dispatcher_beside
    [[ ! -f ${0%/*}/gpu_utility.sh ]] || cp -- "${0%/*}/gpu_utility.sh" "$folder"
    # end if
    # if units
    ! declare -F print_units >/dev/null || write_atomic "$folder/units.tsv" print_units
    # end if
    echo '*' >"$folder/.gitignore"
    write_atomic "$folder/config.yaml" print_settings
    if [[ -n $job ]]; then
        mkdir -p "${link%/*}"
        [[ -n ${SLURM_ARRAY_TASK_ID-} ]] || rm -f "$link"
        ln -sn "$folder" "$link" 2>/dev/null
        if [[ -d $link && ! $link -ef $folder ]]; then
            rm -r "$folder" # another task of the array was first
            EXPCOMPILE_RUN_DIR=$(readlink "$link")
            return
        fi
    else
        # These copiers are detached, and outlive a Ctrl-C, so that the last lines are kept too.
        exec > >(trap '' INT TERM HUP; tee -a "$folder/log.out" <&0 &) \
            2> >(trap '' INT TERM HUP; tee -a "$folder/log.err" <&0 >&2 &)
    fi
    write_atomic "$folder/record.json" print_record "$job"
    [[ ! -f $0 ]] || cp -- "$0" "$folder/submit.sh" # last, since a script without a record is a damaged run
    EXPCOMPILE_RUN_DIR=$folder
    echo "expcompile: run folder $folder" >&2
}

name_array_link() { # Job ids come round again, so the tasks of an array also go by the time of their submission.
    local known=("$link".*) submitted
    submitted=$(unset SLURM_CLUSTERS "${!SQUEUE_@}" && SLURM_TIME_FORMAT=%s squeue -h -j "$batch_job" -o %V 2>/dev/null)
    # A requeue changes that time. Without it, the latest link is this array's, unless this task has been there before.
    if [[ ${SLURM_RESTART_COUNT:-0} == 0 && $submitted =~ ^[0-9]+$ && ! -d $link.0 ]]; then
        link+=.$submitted
    elif [[ -L ${known[0]} ]]; then
        link=${known[${#known[@]} - 1]}
    else
        link+=.0
    fi
    while [[ ${SLURM_RESTART_COUNT:-0} == 0 && -e $link/slurm/$batch_job.started ]]; do link+=+; done
}

print_record() { # JOB_ID
    local commit git=null dirty=false where=local jobs='' table=null now path=${folder//\\/\\\\} ticks
    if commit=$(git -C "$code_folder" rev-parse HEAD 2>/dev/null); then
        [[ -z $(git -C "$code_folder" --no-optional-locks status --porcelain -uno) ]] || dirty=true
        git="{\"commit\": \"$commit\", \"dirty\": $dirty}"
    fi
    # if units
    [[ -z ${SLURM_ARRAY_TASK_ID-} || ! -e $folder/units.tsv ]] || table='"units.tsv"'
    # end if
    [[ -z $1 ]] || where=slurm jobs="{\"id\": \"$1\", \"part\": 0, \"table\": $table}"
    printf -v now '%(%s)T' -1
    printf '%s, "created": %s, "git": %s, "attempts": [' "$record_start" "$now" "$git"
    ticks=$(awk '{ sub(/.*\) /, ""); print $20 }' /proc/$$/stat)
    printf '{"where": "%s", "started": %s, "host": "%s", "pid": %s, "pid_start": %s, "folder": "%s", "cluster": "%s", "jobs": [%s]}]}\n' \
        "$where" "$now" "$HOSTNAME" $$ "${ticks:-null}" "${path//\"/\\\"}" "${SLURM_CLUSTER_NAME-}" "$jobs"
}
