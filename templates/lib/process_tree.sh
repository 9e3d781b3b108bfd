list_tree() { # ROOT: its descendants, and the orphans in this job that still carry the task's EXPCOMPILE_TREE
    local self=$BASHPID PATH=$first_path file marked=
    export -n EXPCOMPILE_TREE
    while read -r file; do
        [[ $(grep -asz '^SLURM_JOB_ID=' "$file" | tr -dc 0-9) == "${SLURM_JOB_ID-}" ]] && marked+=" ${file//[!0-9]/}"
    done < <(grep -lsFz "EXPCOMPILE_TREE=$EXPCOMPILE_TREE" /proc/[0-9]*/environ)
    cat /proc/[0-9]*/stat 2>/dev/null | awk -v root="$1" -v self="$self" -v marked="$marked " '
        { pid = $1; sub(/.*\) /, "") }
        $1 != "Z" { parent[pid] = $2; pids[++count] = pid }
        END {
            for (i = 1; i <= count; i++) {
                for (p = pids[i]; p in parent && p != root && p != self; ) p = parent[p]
                if (p != self && pids[i] != root && (p == root || index(marked, " " pids[i] " "))) print pids[i]
            }
        }'
}

stop_tree() { # TERM everything that the task started, and KILL what is left after ten seconds
    local root=$BASHPID deadline=$((SECONDS + 10)) signal=TERM pids
    local mark=EXPCOMPILE_TREE=$EXPCOMPILE_TREE PATH=$first_path
    # Usually nothing is left, which one grep can tell.
    jobs %% &>/dev/null || EXPCOMPILE_TREE='' grep -qsFz "$mark" /proc/[0-9]*/environ || return 0
    # shellcheck disable=SC2086  # a list of process ids
    while pids=$(list_tree "$root") && [[ -n $pids ]] && ((SECONDS < deadline + 3)); do
        ((SECONDS < deadline)) || signal=KILL
        kill -s "$signal" $pids 2>/dev/null
        signal=0
        sleep 0.05
    done
}
