on_task_nodes() { # NODES FUNCTION ARGUMENT...: beside the program, on each of the job's NODES; with 0, in this shell
    (($1)) || { "${@:2}"; return; }
    timeout -k 5 60 srun --overlap --job-name="$2" --nodes="$1" --ntasks="$1" --ntasks-per-node=1 --cpus-per-task=1 --mem=0 --mpi=none \
        --kill-on-bad-exit=0 --wait=0 --export=ALL --chdir=/ /bin/bash -c "$(declare -f "$2"); own_node=\$SLURMD_NODENAME; \"\$@\"" bash "${@:2}" </dev/null
}

dump_stacks() { # TASK_FOLDER [threads]: rows of rank, node, process, role and a line of text, for each Python on this node
    local file pid pair rank node parent role rank_of=() dump_of=()
    while read -r file; do
        pid=${file//[!0-9]/} rank='' node=''
        while IFS= read -rd '' pair; do
            case $pair in RANK=*) rank=${pair#*=} ;; LOCAL_RANK=*) rank=${rank:-${pair#*=}} ;; SLURMD_NODENAME=*) node=${pair#*=} ;; esac
        done <"$file"
        file=$(find "/proc/$pid/fd" -lname '/dev/shm/expcompile-stack-*')
        [[ -n $file && $node == "${own_node-$node}" ]] || continue
        tr '\0' '\n' <"/proc/$pid/cmdline" | head -n 3 |
            grep -qE '(^|/)(torchrun|accelerate|deepspeed)$|^(torch\.distributed|accelerate\.commands|deepspeed\.launcher)\.' && continue
        rank_of[pid]=${rank:-0} dump_of[pid]=$file
    done < <(grep -lsxzF "EXPCOMPILE_UNIT_DIR=$1" /proc/[0-9]*/environ) 2>/dev/null
    ask() { # SIGNAL PID...: a process that is stopped, or stuck in the kernel, does not answer
        local pid file deadline=$((SECONDS + 5))
        for pid in "${@:2}"; do for file in ${dump_of[pid]}; do : >"$file"; done; kill -s "$1" "$pid"; done
        for pid in "${@:2}"; do until answer "$pid" | grep -q . || ((SECONDS >= deadline)); do sleep 0.05; done; done
        sleep 0.2
    } 2>/dev/null
    answer() { xargs cat <<<"${dump_of[$1]}" 2>/dev/null; }
    rows() { awk -v row="${rank_of[$1]}\t${SLURMD_NODENAME:-$HOSTNAME}\t$1\t$2" '{ print row "\t" $0 }'; }
    ask URG "${!rank_of[@]}"
    for pid in "${!rank_of[@]}"; do
        parent=$pid role=rank
        while parent=$(sed -n 's/^PPid:\t//p' "/proc/$parent/status") && ((parent > 1)); do
            [[ ${rank_of[parent]-} != "${rank_of[pid]}" ]] || role=child
        done 2>/dev/null
        { answer "$pid" | grep . || sed -n 's/^State:\t/state /p' "/proc/$pid/status"; } | rows "$pid" "$role"
        answer "$pid" | grep -q . || unset "rank_of[pid]"
    done
    [[ -n ${2-} ]] || return 0
    ask RTMIN+7 "${!rank_of[@]}"
    for pid in "${!rank_of[@]}"; do answer "$pid" | rows "$pid" threads; done
}

print_stacks() { # TASK_FOLDER NODES [threads]: a line that says which rank differs; then the ranks, grouped by their stack
    local file
    {
        for file in "$1"/ranks/*.node; do
            [[ ! -f $file ]] || printf '%s\t%s\t0\tlisted\t%s\n' "$(basename "$file" .node)" "$(<"$file")" "$(cat "${file%node}exit" 2>/dev/null)"
        done
        on_task_nodes "$2" dump_stacks "$1" "${3-}"
    } | LC_ALL=C sort -s -t $'\t' -k 1,1n -k 3,3n | here=$PWD/ awk -F '\t' '
        function shortened(path) {
            sub(/.*\/(site-packages|dist-packages|lib\/python[0-9.]*)\//, "", path)
            return index(path, ENVIRON["here"]) == 1 ? substr(path, length(ENVIRON["here"]) + 1) : path
        }
        function named(group) { return (size[group] > 1 ? "ranks " : "rank ") first_few[group] (size[group] > 8 ? " and " size[group] - 8 " more" : "") }
        NF < 5 { next }
        { rank = $1; if (!(rank in node)) ranks[++count] = rank; node[rank] = $2; sub(/"\/.*\/\.snapshots\/[^\/]*\//, "\"/", $5) }
        $4 == "listed" { if ($5 != "") exited[rank] = $5; next }
        $4 == "rank" && !(rank in pid) { pid[rank] = $3 }
        $4 != "rank" || pid[rank] != $3 {
            if (seen != $3 $4) rest = rest "\n" ($4 == "threads" ? "All threads of" : "Another") " process " $3 " of rank " rank " on " $2 ":\n"
            seen = $3 $4; rest = rest $5 "\n"; next
        }
        $5 ~ /^state / { state[rank] = substr($5, 7) }
        split($5, part, /^  File "|", line /) == 3 {
            stack[rank] = stack[rank] $5 "\n"; frame = shortened(part[2]) ":" part[3]
            if (!(rank in top)) top[rank] = frame
            if (part[2] ~ /\/torch\/(distributed|autograd)\//) waits[rank] = 1
            if (!(rank in own) && part[2] !~ /^<frozen|\/(site-packages|dist-packages|lib\/python[0-9.]*)\//) own[rank] = frame
        }
        END {
            for (i = 1; i <= count; i++) {
                rank = ranks[i]
                if (rank in top) { answers++; place = "at " (rank in own && own[rank] != top[rank] ? own[rank] " (inside " top[rank] ")" : top[rank]) }
                else place = rank in exited ? "gone, with exit status " exited[rank] : "not answering" (rank in state ? ", in state " state[rank] : "")
                key = place SUBSEP stack[rank]
                if (!(key in number)) { number[key] = ++groups; first[groups] = rank; where[groups] = place }
                group = number[key]
                if (++size[group] <= 8) first_few[group] = first_few[group] (size[group] > 1 ? ", " : "") rank
                members[group] = members[group] (size[group] > 1 ? ", " : "") rank " on " node[rank]
            }
            if (!answers && !(ranks[1] in state)) { print "no Python of this task gave its stack"; exit }
            # Those with no stack stand out most; then the fewest; then, of as many, those that wait for no other rank.
            for (group = 1; group <= groups; group++) {
                score[group] = (first[group] in top) * 4 * count + 2 * size[group] + (first[group] in waits)
                if (!odd || score[group] < score[odd]) { odd = group; tied = 0 } else if (score[group] == score[odd]) tied = 1
            }
            for (group = 1; group <= groups; group++) if (group != odd && (!most || size[group] > size[most])) most = group
            if (groups == 1) print (count > 1 ? "all " count " ranks are " : "the program is ") where[1]
            else if (tied) print "the ranks are in " groups " places, and none stands out"
            else print named(odd) (size[odd] > 1 ? " are " : " on " node[first[odd]] " is ") where[odd] "; " named(most) (size[most] > 1 ? " are " : " is ") where[most]
            for (group = 1; group <= groups; group++)
                printf "\n%s %s%s", (size[group] > 1 ? "Ranks" : "Rank"), members[group], first[group] in top ? ", innermost call first:\n" stack[first[group]] : ": " where[group] "\n"
            printf "%s", rest
        }'
}
