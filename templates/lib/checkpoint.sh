resume_from_checkpoint() { # PATTERN hydra|plain WORD...: a later start of the task gets these words, with the checkpoint for {}
    local PATH=$first_path mark=$EXPCOMPILE_UNIT_DIR/.first_start pattern=$1 sum path word place rival
    unset EXPCOMPILE_CHECKPOINT
    [[ $pattern == /* ]] || pattern=$PWD/$pattern
    sum=$(cksum <<<"$pattern") place=.resume/${sum// /-}
    mkdir -p "$task_run/$place" && echo "${EXPCOMPILE_UNIT_DIR#"$task_run"}" >"$task_run/$place/$HOSTNAME.$BASHPID.$RANDOM" # this start
    if [[ ! -f $mark || $(<"$mark") != "$task_fingerprint" ]]; then # what is older belongs to another run, or to other values
        echo "$task_fingerprint" >"$mark"
        return 0
    fi
    path=$(list_checkpoints "$1" "$mark" own | newest_whole)
    if [[ -z $path ]]; then
        path=$(list_checkpoints "$1" "$mark" shared | newest_whole)
        [[ -z $path ]] || ! rival=$(other_writer "$path" "$mark" "$place") ||
            fail 1 "$path may be the checkpoint of $rival, which saves to the same place. Save under \${EXPCOMPILE_UNIT_DIR}, then use --resume"
    fi
    [[ -n $path ]] || { echo "expcompile: no checkpoint of this task matches $1, so it starts from the beginning" >&2; return 0; }
    echo "expcompile: resuming from $path" >&2
    export EXPCOMPILE_CHECKPOINT=$path
    [[ $2 != hydra ]] || path=\'${path//\'/\\\'}\' # Lightning's names hold `=`
    for word in "${@:3}"; do
        [[ $word != *'{}'* ]] || word=${word%%'{}'*}$path${word#*'{}'}
        printf -v rank_preamble '%sset -- "$@" %q\n' "$rank_preamble" "$word"
    done
}

list_checkpoints() { # PATTERN MARK own|shared: those that are newer than MARK, newest first
    local IFS='' folder path folders=('')
    [[ $1 == /* ]] || folders=("$EXPCOMPILE_UNIT_DIR/" "$EXPCOMPILE_UNIT_DIR/hydra/" "$PWD/")
    shopt -s nullglob globstar
    set +f
    # shellcheck disable=SC2086,SC2231  # it is a pattern
    for folder in "${folders[@]}"; do for path in "$folder"$1; do
        if [[ $path == "$EXPCOMPILE_UNIT_DIR"/* ]]; then [[ $3 == own ]]; else [[ $3 == shared ]]; fi || continue
        [[ $3 == own || $path == "$EXPCOMPILE_RUN_DIR"/* && $path != "$EXPCOMPILE_RUN_DIR"/stages/* ||
            ! $path =~ ^"${task_run%/*}"/[^/]*_[0-9][^/]*/ ]] || continue # in another task's folder
        [[ ! $path -nt $2 ]] || printf '%s\0' "${path%/}"
    done; done | xargs -0r stat -L -c '%.9Y %n' -- | LC_ALL=C sort -ru | cut -d ' ' -f 2-
}

other_writer() { # CHECKPOINT MARK PLACE: a task of any run that looks in the same place, and was at work when this was saved
    local start folder file is_at_work
    set +f
    for start in "${task_run%/*}"/*/"$3"/*; do
        read -r folder 2>/dev/null <"$start" || continue
        folder=${start%/"$3"/*}$folder is_at_work=''
        [[ ! $folder -ef $EXPCOMPILE_UNIT_DIR && ! $start -nt $1 ]] || continue
        # It needs a sign of life since this task began, for one that recorded no end may have been killed long ago.
        for file in "$folder"/{attempts/*/,}{status.txt,log.out,log.err}; do [[ ! $file -nt $2 ]] || is_at_work=1; done
        for file in "$folder"/{attempts/*/,}status.txt; do
            if [[ ! $start -nt $file && $1 -nt $file ]] && grep -qs '^end=[0-9]' "$file"; then is_at_work=''; fi
        done
        [[ -z $is_at_work ]] || { echo "${folder#"${task_run%/*}"/}"; return 0; }
    done
    return 1
}

newest_whole() { # of the paths that it reads
    local paths index
    mapfile -t paths
    for index in "${!paths[@]}"; do
        if is_whole "${paths[index]}" "${paths[index + 1]-}"; then echo "${paths[index]}"; return; fi
        echo "expcompile: passing over ${paths[index]}, which is half written" >&2
    done
}

is_whole() { # PATH [THE_ONE_BEFORE]
    local file length end
    if [[ -d $1 ]]; then
        [[ -n $(ls -A "$1") ]] || return 1
        # The Transformers Trainer and PyTorch's distributed checkpoints write these last.
        [[ ! ${1##*/} =~ ^checkpoint-[0-9]+$ || ! -e $1/config.json && ! -e $1/adapter_config.json || -s $1/trainer_state.json ]] || return 1
        [[ ! -e $1/__0_0.distcp || -s $1/.metadata ]] || return 1
        [[ ! -d ${2-} ]] || (($(find -L "$1" -type f | wc -l) >= $(find -L "$2" -type f | wc -l))) || return 1
        while IFS= read -rd '' file; do is_whole "$file" || return 1; done < <(find -L "$1" -type f \( -size +0 -o -name '*.pt' -o -name '*.safetensors' \) -print0)
    elif [[ ! -s $1 || $1 =~ \.(tmp|part|partial|incomplete)$ ]]; then
        return 1
    elif [[ $1 == *.safetensors ]]; then # its header says where each tensor ends
        length=$(od -An -N8 -tu8 "$1")
        end=$(tail -c +9 "$1" | head -c $((length)) | grep -aoE '"data_offsets": *\[[0-9, ]*' | grep -oE '[0-9]+$' | sort -n | tail -n 1)
        (($(stat -L -c %s "$1") >= 8 + length + ${end:-0}))
    elif [[ $(od -An -N4 -tx1 "$1") == ' 50 4b 03 04' ]]; then # torch.save writes a zip file, which ends in a directory
        [[ $(tail -c 22 "$1" | od -An -N4 -tx1) == ' 50 4b 05 06' ]]
    fi
}
