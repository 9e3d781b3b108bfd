resume_from_checkpoint() { # PATTERN hydra|plain WORD...: a later start of the task gets these words, with the checkpoint for {}
    local PATH=$first_path mark=$EXPCOMPILE_UNIT_DIR/.first_start pattern=$1 sum path word place users
    unset EXPCOMPILE_CHECKPOINT
    [[ $pattern == /* ]] || pattern=$PWD/$pattern
    # Tasks that look in the same place could not tell whose a checkpoint there is.
    sum=$(cksum <<<"$pattern") place=$task_run/.resume/${sum// /-} sum=$(cksum <<<"${EXPCOMPILE_UNIT_DIR#"$task_run"}")
    mkdir -p "$place" && : >"$place/${sum// /-}"
    if [[ ! -f $mark || $(<"$mark") != "$task_fingerprint" ]]; then # what is older belongs to another run, or to other values
        echo "$task_fingerprint" >"$mark"
        return 0
    fi
    users=("$place"/*)
    [[ -z ${users[1]-} ]] || echo "expcompile: other tasks look for $1 too, so only what is in this task's folder counts" >&2
    path=$(list_checkpoints "$1" "$mark" "${#users[@]}" | newest_whole)
    [[ -n $path ]] || { echo "expcompile: no checkpoint of this task matches $1, so it starts from the beginning" >&2; return 0; }
    echo "expcompile: resuming from $path" >&2
    export EXPCOMPILE_CHECKPOINT=$path
    [[ $2 != hydra ]] || path=\'${path//\'/\\\'}\' # Lightning's names hold `=`
    for word in "${@:3}"; do
        [[ $word != *'{}'* ]] || word=${word%%'{}'*}$path${word#*'{}'}
        printf -v rank_preamble '%sset -- "$@" %q\n' "$rank_preamble" "$word"
    done
}

list_checkpoints() { # PATTERN MARK USERS: those that are newer than MARK, newest first
    local IFS='' folder path folders=('')
    [[ $1 == /* ]] || folders=("$EXPCOMPILE_UNIT_DIR/" "$EXPCOMPILE_UNIT_DIR/hydra/" "$PWD/")
    shopt -s nullglob globstar
    set +f
    # shellcheck disable=SC2086,SC2231  # it is a pattern
    for folder in "${folders[@]}"; do for path in "$folder"$1; do
        [[ $3 == 1 || $path == "$EXPCOMPILE_UNIT_DIR"/* ]] || continue
        [[ $path == "$EXPCOMPILE_UNIT_DIR"/* || $path != "${task_run%/*}"/* || ! $path =~ ^"${task_run%/*}"/[^/]*_[0-9][^/]*/ ]] || continue # another run's
        [[ ! $path -nt $2 ]] || printf '%s\0' "${path%/}"
    done; done | xargs -0r stat -L -c '%.9Y %n' -- | LC_ALL=C sort -ru | cut -d ' ' -f 2-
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
