sample_usage() { # DEVICE GPUS [srun]: notes in .usage/ what the task uses on this node, for `expcompile usage`
    local root=$BASHPID mask=${CUDA_VISIBLE_DEVICES-} share=1
    [[ $1 != ascend ]] || mask=${ASCEND_RT_VISIBLE_DEVICES-}
    [[ $1 != rocm && $1 != dcu ]] || mask=${HIP_VISIBLE_DEVICES-$mask}
    if [[ -n ${3-} ]]; then # one of a node's tasks will do, unless each is bound to GPUs of its own
        local own=${ROCR_VISIBLE_DEVICES:-$mask}
        own=${own//[^,]/} root=$PPID share=$((($2 + ${#own}) / (${#own} + 1)))
        ((share > 1 || ${SLURM_LOCALID:-0} == 0)) || return 0
    fi
    # Nothing is written to the pipe. It closes when this shell and its program have ended, however they end.
    # shellcheck disable=SC2034
    exec {usage_pipe}> >(_usage_loop "$1" "$2" "$mask" "$root" "$share" <&0 &>/dev/null &)
}

_usage_loop() { # DEVICE GPUS MASK ROOT SHARE: SHARE samplers on this node divide half a percent of a CPU
    local PATH=$PATH:${first_path-} IFS=' ' run=${EXPCOMPILE_SWEEP_DIR:-$EXPCOMPILE_RUN_DIR} node=${SLURMD_NODENAME:-$HOSTNAME}
    local start facts='' sums='' query=() tools tool listing='' file stat pause=1
    trap '' USR1 USR2
    [[ ! ${task_claimed-} =~ ^[0-9]+$ ]] || exec {task_claimed}<&- # or `status` would take this for the program
    export -n EXPCOMPILE_TREE EXPCOMPILE_RUN_DIR
    printf -v start '%(%s)T' -1
    SECONDS=0 file=$run/.usage/$start.$node.$BASHPID
    while read -rt "$pause"; (($? > 128)); do
        if [[ -z $facts ]]; then
            case $1 in
                cuda) tools='nvidia-smi hy-smi rocm-smi amd-smi' ;; # PyTorch calls them all "cuda"
                rocm) tools='rocm-smi amd-smi' ;;
                dcu) tools='hy-smi rocm-smi' ;;
                *) tools=npu-smi ;;
            esac
            for tool in $tools ''; do type -P "$tool" && break; done
            case $tool in # the listing tells which of the tool's GPUs a mask means
                nvidia-smi) query=("--query-gpu=index,memory.used,memory.total,utilization.gpu" "--format=csv,noheader,nounits")
                    [[ $3 != *GPU-* ]] || listing=$(timeout 30 "$tool" --query-gpu=index,uuid --format=csv,noheader) ;;
                amd-smi) query=(metric --usage --mem-usage) listing=$(timeout 30 "$tool" list -e || timeout 30 "$tool" list) ;;
                rocm-smi) query=(--showuse --showmeminfo vram) listing=$(timeout 30 "$tool" --showproductname) ;;
                hy-smi) query=(--showuse --showmeminfo vram) ;;
                *) query=(info) ;;
            esac </dev/null
            printf -v facts '%s\n' "task=${EXPCOMPILE_UNIT_DIR#"$run"}" "node=$node" "start=$start" "gpus=$2" "mask=$3" "share=$5" \
                "job=${SLURM_ARRAY_JOB_ID:-${SLURM_JOB_ID-}}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}" "pinned=${pinned_gpus-}" \
                "tool=$tool" "listing=${listing//$'\n'/ }" "rocr=${ROCR_VISIBLE_DEVICES-}" "order=${CUDA_DEVICE_ORDER-}" \
                "given=${SLURM_STEP_GPUS:-${SLURM_JOB_GPUS-}}" "page=$(getconf PAGESIZE)"
            mkdir "$run/.usage"
        fi
        sums=$({ echo "$sums" && cat /proc/[0-9]*/stat; echo ---; [[ -z $tool ]] || timeout 30 "$tool" "${query[@]}"; } </dev/null |
            _usage_sums "$4" "$SECONDS") && echo "$facts$sums" >"$file.new" && mv -f "$file.new" "$file"
        read -r stat <"/proc/$BASHPID/stat" && read -ra stat <<<"${stat##*) }" # with the CPU ticks spent so far, 100 a second
        pause=$((2 * $5 * (stat[11] + stat[12] + stat[13] + stat[14]) - SECONDS))
        ((pause > SECONDS / 10 || pause > 30)) || pause=$((SECONDS < 300 ? SECONDS / 10 + 1 : 30))
    done
}

_usage_sums() { # ROOT SECONDS: reads the sums so far, every process's stat, `---` and the tool's report; prints the new sums
    LC_ALL=C awk -v root="$1" -v now="$2" '
        function most(old, new) { return new != "" && (old == "" || new + 0 > old + 0) ? new : old }
        function number(text) { return match(text, /^[ \t]*[0-9]+/) ? sprintf("%.0f", substr(text, 1, RLENGTH) / unit) : "" }
        $0 == "---" { in_report = 1; next }
        !in_report && sub(/^sums=/, "") { split($0, f, ","); before = f[1]; pages = f[2]; ticks = f[3] }
        !in_report && sub(/^gpu=/, "") { split($0, f, ","); sums[f[1]] = $0 }
        !in_report { pid = $1; if (sub(/.*\) /, "")) { parent[pid] = $2; cpu[pid] = $12 + $13 + $14 + $15; rss[pid] = $22 }; next }
        { unit = /\(B\):/ ? 1048576 : 1; count = split($0, f, ":"); value = number(f[count]) }
        /^[0-9]+, / { split($0, f, ","); id = f[1]; used[id] = number(f[2]); total[id] = number(f[3]); busy[id] = number(f[4]) }
        /^(GPU|DCU|HCU)(\[|: )[0-9]/ { match($0, /[0-9]+/); id = substr($0, RSTART, RLENGTH) }
        /Total Memory \(|TOTAL_VRAM:/ { total[id] = value }
        /Used Memory \(|USED_VRAM:/ { used[id] = value }
        /U use \(%\)|GFX_ACTIVITY:/ { busy[id] = value }
        split($0, f, "|") == 5 && f[3] ~ /:[0-9A-Fa-f]+\.[0-9]/ { # a row of npu-smi with a bus id; its last pair is the HBM
            id = chips++; gsub("/", " ", f[4]); count = split(f[4], g, " ")
            busy[id] = number(g[1]); used[id] = number(g[count - 1]); total[id] = number(g[count])
        }
        END {
            for (pid in cpu) {
                for (p = parent[pid]; p != root && p in cpu && depth[pid]++ < 99; ) p = parent[p]
                if (p == root) { now_pages += rss[pid]; now_ticks += cpu[pid] }
            }
            printf "sums=%d,%.0f,%.0f\n", now, most(pages, now_pages), most(ticks, now_ticks)
            for (id in total) { # ID, SAMPLES, SECONDS, BUSY x SECONDS, MOST BUSY, FIRST MB, MOST MB, TOTAL MB
                split(sums[id], f, ",")
                if (busy[id] != "") { f[2]++; f[3] += now - before; f[4] += busy[id] * (now - before) }
                sums[id] = sprintf("%s,%d,%.0f,%.0f,%s,%s,%s,%s", id, f[2], f[3], f[4], most(f[5], busy[id]),
                    f[6] == "" ? used[id] : f[6], most(f[7], used[id]), most(f[8], total[id]))
            }
            for (id in sums) print "gpu=" sums[id]
        }'
}
