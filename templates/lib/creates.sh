# Each path that a stage creates has a marker, which after a success holds a checksum of the values that made it.
# It lies beside the run folders, so that a new run does not trust what is half written or was made with other values.
# A second marker goes by the path from the working folder, and speaks for it once the project has moved.
find_markers() {
    local PATH=$first_path path sum store=${EXPCOMPILE_SWEEP_DIR:-$EXPCOMPILE_RUN_DIR} relative=()
    store=${store%/*}/.unfinished
    markers=() made=$(cksum <<<"$created_with")
    for path in "${created[@]}"; do
        [[ $path == /* ]] || path=$PWD/$path
        sum=$(cksum <<<"${path%/}")
        markers+=("$store/${sum// /-}")
        sum=$(path=${path%/} && cksum <<<"${path#"$PWD"/}")
        relative+=("$store/${sum// /-}")
    done
    markers+=("${relative[@]}")
}

take_turns() { # all runs in the same order, so that two do not each get a part
    local index order
    find_markers
    mapfile -t order < <(for index in "${!created[@]}"; do echo "${markers[index]##*/} $index"; done | PATH=$first_path LC_ALL=C sort)
    for index in "${order[@]#* }"; do take_turn "$index"; done
}

note_created() { # FOLDER: so that another attempt can tell whether a different run has made the paths anew
    write_atomic "$1/.created" printf '%s\n' "$made" "${markers[@]:0:${#created[@]}}"
}

skip_if_created() {
    local index marker stage=${EXPCOMPILE_UNIT_DIR#"$EXPCOMPILE_RUN_DIR/stages/"}
    local rebuild=$EXPCOMPILE_RUN_DIR/.rebuild/${stage%/*} # left by --resume
    take_turns
    for index in "${!created[@]}"; do
        if [[ -e ${created[index]} ]]; then
            marker=${markers[index]}
            [[ -e $marker ]] || marker=${markers[index + ${#created[@]}]}
            [[ ! -e $rebuild && (! -e $marker || $(<"$marker") == "$made") ]] && continue
            echo "expcompile: ${created[index]} is out of date or half written" >&2
        fi
        begin_creating
        return
    done
    note_created "${EXPCOMPILE_UNIT_DIR%"/worker_${EXPCOMPILE_WORKER_ID-none}"}"
    task_cause="skipped, since there is ${created[*]}"
    echo "$task_cause" >>"$EXPCOMPILE_UNIT_DIR/log.out"
    exit 0
}

mark_unfinished() { take_turns; begin_creating; }

begin_creating() {
    local index marker
    for index in "${!created[@]}"; do require_unused "$index"; require_own_shards "$index"; done
    for marker in "${markers[@]}"; do write_atomic "$marker" echo "$EXPCOMPILE_RUN_DIR"; done
    take_gpus_back
}

require_own_shards() { # INDEX: a worker that has finished does not run again
    local stage=${EXPCOMPILE_UNIT_DIR%"/worker_${EXPCOMPILE_WORKER_ID-none}"} marker=${markers[$1]} PATH=$first_path
    [[ -e $marker && $(<"$marker") != "$made" && $(<"$marker")/ != */"${task_run##*/}"/* ]] || return 0
    ! grep -qsx state=COMPLETED "$stage"/worker_*/status.txt ||
        fail 1 "another run has written over what the finished workers made of ${created[$1]}. Repeat them with --resume --from ${stage##*/} --force"
}

check_created() {
    local stage=${EXPCOMPILE_UNIT_DIR%"/worker_${EXPCOMPILE_WORKER_ID-none}"} PATH=$first_path path status cause
    for path in "${created[@]}"; do
        [[ ! -e $path ]] || continue
        cause="the stage did not create $path"
        # Any worker may be at fault, so none stays COMPLETED.
        for status in "$stage"/worker_*/status.txt; do
            [[ ! -e $status ]] || write_atomic "$status" \
                printf '%s\n' state=FAILED "$(grep -v '^state=\|^cause=' "$status")" "cause=$cause"
        done
        fail 1 "$cause"
    done
    for path in "${markers[@]}"; do write_atomic "$path" echo "$made"; done
    note_created "$stage"
}
