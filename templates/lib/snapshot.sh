enter_snapshot() { # FOLDER [other|all]: the code as it was submitted. `retry` lists newer copies in code.tsv.
    local newer=${EXPCOMPILE_SWEEP_DIR:-$EXPCOMPILE_RUN_DIR}/code.tsv task folder
    export EXPCOMPILE_CODE=$1 EXPCOMPILE_UNHOOKED=${2-}
    [[ ! -f $newer ]] || while IFS=$'\t' read -r task folder; do
        [[ $task != all && $EXPCOMPILE_UNIT_DIR != */"$task" ]] || EXPCOMPILE_CODE=${1%/*}/$folder
    done <"$newer"
    # shellcheck source=/dev/null
    source "$EXPCOMPILE_CODE/.expcompile/task.sh" || fail 3 "the copy of the code is gone: $EXPCOMPILE_CODE"
    join_snapshot
}
