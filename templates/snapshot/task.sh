# shellcheck shell=bash
# Part of a snapshot by expcompile. The copy of /a/b is $EXPCOMPILE_CODE/a/b; what is not code is a link.

join_snapshot() { # when a task starts
    local own=$EXPCOMPILE_CODE/.expcompile git_root
    snapshot_shell=$BASHPID snapshot_user=$own/users/$(cksum <<<"$EXPCOMPILE_UNIT_DIR")
    git_root=$(<"$own/git_root")
    [[ -n ${WANDB_GIT_ROOT-} || -z $git_root ]] || export WANDB_GIT_ROOT=$EXPCOMPILE_CODE$git_root
    printf '%s %s\n' "$(<"$own/digest")" "$EXPCOMPILE_CODE" >>"$EXPCOMPILE_UNIT_DIR/code.txt"
    { mkdir -p "$snapshot_user" || mkdir -p "$snapshot_user"; } 2>/dev/null # the last task to leave removes users/
    [[ -e $own/started ]] || : 2>/dev/null >"$own/started" # for expcompile_outside.py
    (link_new_data) 2>/dev/null
    read_as_submitted "$EXPCOMPILE_CODE"
}

read_as_submitted() { # SNAPSHOT: from here on, this shell and all that it starts get the copy of a file that has changed
    local own=$1/.expcompile link
    { printf . >"$own/joined"; } 2>/dev/null
    if [[ $own == *[[:space:]]* ]]; then # which LD_PRELOAD cannot hold
        link=$(command -p cksum <<<"$own") && link=${XDG_CACHE_HOME:-$HOME/.cache}/expcompile/preload/${link// /-}
        [[ $link -ef $own ]] || { command -p mkdir -p "${link%/*}" && command -p ln -sT "$own" "$link"; } 2>/dev/null
        [[ $link -ef $own && $link != *[[:space:]:]* ]] && own=$link || own=/dev/null
    fi
    if enable -f "$own/expcompile_preload.so" expcompile_preload 2>/dev/null && expcompile_preload on; then return 0; fi
    [[ -z ${EXPCOMPILE_UNHOOKED-} ]] || { require_unchanged "$1" "$EXPCOMPILE_UNHOOKED" && snapshot_lacks_library=1; }
}

tell_library() { builtin expcompile_preload "$1" 2>/dev/null || :; }

require_unchanged() { # SNAPSHOT other|all: without the library. Python's hook still gives Python its own files.
    local path why='this node or container cannot load the library that does that'
    [[ -e $1/.expcompile/expcompile_preload.so ]] || why='the machine that submitted it has no working C compiler'
    path=$(list_changed "$@")
    [[ -z $path ]] || fail 3 "${path%%$'\n'*} has changed since the job was submitted, and the job cannot be given its copy: $why. \
\`expcompile retry\` runs all code as it is now; if the job itself writes that file, set launch.snapshot=false"
}

list_changed() { # SNAPSHOT other|all
    local own=$1/.expcompile path copy changed=() scripts=()
    local loses_hook='PYTHONPATH=|python[0-9.]*( -[a-zA-Z]+)* -[a-zBOS]*[IE]|env -i'
    while IFS= read -r path; do
        copy=$1$path
        [[ -f $copy && ! -L $copy && $path != *.md && ${path##*/} != .git* ]] || continue
        [[ $path != *.sh && $path != *.bash && ${path##*/} == *.* ]] || scripts+=("$copy")
        [[ ! ($path -nt $copy || $path -ot $copy) ]] || cmp -s -- "$path" "$copy" || changed+=("$path")
    done <"$own/contents"
    while IFS= read -r path; do [[ ! $path -nt $own/began ]] || changed+=("$path"); done <"$own/programs"
    grep -hsE "$loses_hook" /dev/null ${scripts[@]+"${scripts[@]}"} | grep -qvE '[$][{]?PYTHONPATH' && set -- "$1" all
    for path in ${changed[@]+"${changed[@]}"}; do
        [[ $2 == all || $path != *.py ]] || continue
        [[ $path != *.y*ml ]] || ! grep -qsE '^(launch|slurm):' "$1$path" || continue # an experiment file
        tail -c "+$(($(<"$own/offset") + 1))" "$own/written" | grep -qxF -- "$path" || printf '%s\n' "$path"
    done
}

leave_snapshot() { # when it ends. Files move only once no task can have them open.
    [[ ${snapshot_shell-} == "$BASHPID" ]] || return 0
    local PATH=${first_path-$PATH} mark
    snapshot_shell=
    [[ -z ${snapshot_lacks_library-} ]] || list_changed "$EXPCOMPILE_CODE" "$EXPCOMPILE_UNHOOKED" |
        sed 's/.*/expcompile: & changed while this task ran, and a program may have read the new file/' >&2
    for mark in "$EXPCOMPILE_CODE"/.expcompile/marks/*.log; do [[ ! -f $mark ]] || cat "$mark" >&2; done
    # What a rehearsal has written beside the code stays in its copy.
    if rmdir "$snapshot_user" "${snapshot_user%/*}" 2>/dev/null && [[ -z ${EXPCOMPILE_REHEARSAL-} ]]; then (return_output); fi
    return 0
}

link_new_data() { # what has appeared in the project since the copy was made, unless it is code
    local own=$EXPCOMPILE_CODE/.expcompile folder path
    shopt -s dotglob nullglob
    while IFS= read -r folder; do
        [[ $folder -nt $own/began ]] || continue
        for path in "$folder"/*; do
            [[ ! -e $EXPCOMPILE_CODE$path && ! -L $EXPCOMPILE_CODE$path ]] || continue
            case $path in
                */.git | */__pycache__ | */conf | */config | */configs) continue ;;
                *.py | *.sh | *.yaml | *.yml | *.toml | *.env) grep -qsxF -- "$path" "$own/written" || continue ;;
            esac
            [[ ! -f $path/__init__.py ]] || grep -qsxF -- "$path/__init__.py" "$own/generated" || continue
            printf '%s\0' "$path"
        done | xargs -0r ln -s -t "$EXPCOMPILE_CODE$folder" --
    done <"$own/open"
}

return_output() { # puts what programs wrote into the copy where they would have written it, and leaves links
    local own=$EXPCOMPILE_CODE/.expcompile path copy LD_PRELOAD=''
    tell_library off
    find "$EXPCOMPILE_CODE" -mindepth 1 \( -name .git -o -name __pycache__ -o -name .expcompile \) -prune -o \
        -type f -newer "$own/taken" -printf '+/%P\0' -o ! -type l -printf '/%P\0' |
        LC_ALL=C grep -zvxFf "$own/contents" | LC_ALL=C sort -z |
        while IFS= read -r -d '' path; do
            path=${path#+} copy=$EXPCOMPILE_CODE${path#+}
            [[ ! $copy -ef $path && ! ( -d $copy && -d $path ) ]] || continue
            if [[ -e $path ]] && cmp -s -- "$copy" "$path"; then
                continue
            elif may_replace "$path" && move_back "$copy" "$path"; then
                [[ -d $path ]] || printf '%s\n' "$path" | tee -a "$own/written" >>"$own/returned"
            elif [[ -e $path || -d ${path%/*} ]]; then
                printf 'expcompile: %s is left as it was; what this run wrote is in %s\n' "$path" "$copy" >&2
            fi
        done
}

may_replace() { # PATH: nobody else has changed it since the copy was made
    local own=$EXPCOMPILE_CODE/.expcompile
    [[ -e $1 || -L $1 ]] || return 0
    [[ -f $1 && $1 != *.py && $1 != *.sh ]] && { [[ ! $1 -nt $own/began ]] || grep -qsxF -- "$1" "$own/returned"; }
}

move_back() { # COPY PATH
    if [[ ! -d $1 ]]; then
        local draft=$2.$BASHPID.tmp
        { ln -T -- "$1" "$draft" || cp -pT -- "$1" "$draft"; } 2>/dev/null && mv -fT -- "$draft" "$2" &&
            ln -sfT -- "$2" "$1" && return
        rm -f -- "$draft"
        return 1
    elif [[ $(stat -c %d -- "$1") == "$(stat -c %d -- "${2%/*}/" 2>&1)" ]]; then
        mv -T -- "$1" "$2" 2>/dev/null && ln -sT -- "$2" "$1"
    else # moving a folder to another file system could outlast the job
        ln -sT -- "$1" "$2" 2>/dev/null && printf 'expcompile: %s is a link to %s\n' "$2" "$1" >&2
    fi
}
