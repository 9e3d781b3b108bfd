find_devices() { # MASK_VARIABLE: Slurm sets no mask for a `dcu` or an `npu`, so it is asked which ones are this job's
    no_devices=''
    if [[ ${EXPCOMPILE_DEVICES-} != "${SLURM_JOB_ID-none} "* ]]; then
        unset EXPCOMPILE_DEVICES
        [[ -n ${SLURM_JOB_ID-} && -z ${!1+set}${ROCR_VISIBLE_DEVICES+set} ]] || return 0
        for _ in 1 2 3; do EXPCOMPILE_DEVICES=$(print_devices 2>/dev/null) && break; sleep 1; false; done ||
            no_devices="Slurm does not say which devices are this job's. If device 0 is, submit it after \`export $1=0,1,...\`"
        export EXPCOMPILE_DEVICES="$SLURM_JOB_ID $EXPCOMPILE_DEVICES"
    fi
    [[ ! $EXPCOMPILE_DEVICES =~ \ ${SLURMD_NODENAME-}=([0-9,]+) ]] || export "$1=${BASH_REMATCH[1]}"
}

print_devices() { # NODE=0,1 for each node. Nothing if the job's devices count from 0.
    local config job nodes ranges node range ids kind='(dcu|npu)(:[^:(,[:space:]]+)?'
    unset SLURM_CLUSTERS
    config=$(scontrol show config) || return
    if grep -qi '^TaskPlugin .*cgroup' <<<"$config" && grep -qi '^ConstrainDevices *= yes' <<<"$config"; then return 0; fi
    job=$(scontrol --details show job "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}") || return
    if ! grep -qE "$kind(:[0-9]+)?\(IDX:[0-9]" <<<"$job"; then # Slurm only counts them, so the job must have the whole node
        [[ $job != *OverSubscribe=NO* && $job =~ TresPerNode=[^[:space:]]*${kind}[:=]([0-9]+) ]] || return 0
        ids=${BASH_REMATCH[3]}
        scontrol show node "${SLURMD_NODENAME-}" | grep -qE "Gres=\S*$kind:$ids\b"
        return
    fi
    sed -En "s/^ *Nodes=(\S+) .*$kind(:[0-9]+)?\(IDX:([0-9,-]+).*/\1 \5/p" <<<"$job" | while read -r nodes ranges; do
        ids=''
        for range in ${ranges//,/ }; do ids+=,$(seq -s , "${range%-*}" "${range#*-}"); done
        for node in $(scontrol show hostnames "$nodes"); do printf '%s ' "$node=${ids#,}"; done
    done
}
