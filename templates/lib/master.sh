# shellcheck shell=bash
# shellcheck disable=SC2120
find_master() { # [HOST_SUFFIX]: sets MASTER_ADDR to the job's first node, and MASTER_PORT to a free port there
    [[ -n ${SLURM_JOB_NODELIST-} ]] || fail 2 'this needs a Slurm allocation: use sbatch or salloc'
    local node
    unset SLURM_CLUSTERS # scontrol and srun are to ask this job's own cluster
    node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
    [[ -n $node ]] || fail 1 "cannot list the nodes of $SLURM_JOB_NODELIST"
    MASTER_ADDR=$node${1-}
    if ! is_reachable_name "$MASTER_ADDR"; then
        MASTER_ADDR=$(scontrol show node "$node" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
        if ! is_reachable_name "$MASTER_ADDR" && [[ $node == "${SLURMD_NODENAME-}" ]]; then
            read -r MASTER_ADDR _ < <(hostname -I)
        fi
        is_reachable_name "$MASTER_ADDR" || fail 1 "cannot find an address for $node other than loopback"
    fi
    export MASTER_ADDR
    # The job id keeps apart two jobs that start in the same instant.
    choose_port "$MASTER_ADDR" 20000 "${SLURM_JOB_ID:-0}"
}

find_port() { choose_port 127.0.0.1 10000 "$BASHPID"; }

choose_port() { # ADDRESS FIRST SEED: sets MASTER_PORT to a free one of 10,000; those from 32768 up are the kernel's
    export MASTER_PORT=$(($2 + $3 % 10000))
    # shellcheck disable=SC2016  # the inner shell expands its own arguments
    while timeout 2 bash -c ': <"/dev/tcp/$0/$1"' "$1" "$MASTER_PORT" 2>/dev/null; do
        MASTER_PORT=$(($2 + RANDOM % 10000))
    done
}

is_reachable_name() { # a node's own name may resolve to loopback
    [[ $1 =~ ^[0-9.]+$ && $1 != 127.* ]] || getent ahosts "$1" | head -n 1 | grep -qvE '^(127\.|::1 )'
}

print_hostfile() { # NODES SLOTS: for deepspeed
    scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n "1,$1s/\$/ slots=$2/p"
}
