#!/bin/bash
#SBATCH --job-name=two_nodes
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:2
#SBATCH --time=12:00:00
#SBATCH --output=two_nodes-%j.out
#SBATCH --open-mode=append
# Experiment two_nodes, compiled by expcompile from two_nodes.yaml. It needs only bash to run.

fail() { printf 'expcompile: %s\n' "${task_cause:=$2}" >&2; exit "$1"; }
report() { printf 'preflight: %s: %s\n' "${SLURMD_NODENAME:-$HOSTNAME}" "$2" >&2; failed_checks=$((failed_checks + 1)); }
write_status() { # STATE [EXIT_STATUS]: by rename, or in place if the disk is full. A descriptor follows the folder if it is moved.
    local text file=/proc/self/fd/$task_claimed/../status.txt PATH=$first_path
    printf -v text '%s\n' "state=$1" "exit=${2-}" "fingerprint=778f2463cb30" "start=$task_start" "end=${2:+$(printf '%(%s)T' -1)}" "job=$batch_job" \
        "pid=$BASHPID" "nodes=${SLURM_JOB_NODELIST:-$HOSTNAME}" "restarts=${SLURM_RESTART_COUNT:-0}" "earlier=$task_earlier" "cause=${task_cause//$'\n'/ }"
    { printf %s "$text" >"$file.new" && mv -f "$file.new" "$file"; } || { [[ -n ${2-} ]] && printf %s "$text" 1<>"$file"; }
}
end_task() { # EXIT_STATUS
    trap '' INT TERM HUP USR1
    if (($1)); then write_status "${task_state:-FAILED}" "$1"; else write_status COMPLETED 0; fi
    ! kill %% 2>/dev/null || timeout 10 tail --pid=$! -s 0.1 -f /dev/null || kill -KILL %% # a cancelled program gets 10 s to end
}

run_rank() { # COMMAND...: runs as rank.sh. Each rank gets its own logs, node and exit status in ranks/.
    local log=$EXPCOMPILE_UNIT_DIR/ranks/${RANK:-0} copier status
    echo "${SLURMD_NODENAME:-$HOSTNAME}" >"$log.node"
    [[ $1 != -u ]] || set -- "$EXPCOMPILE_PYTHON" "$@" # torchrun calls rank.sh in place of Python
    unset PYTHON_EXEC
    trap : INT TERM HUP USR1 USR2 # the rank gets these too; outlive it
    exec 4> >(trap '' INT TERM HUP USR1 USR2; exec tee -a "$log.err" >&2) && copier=$!
    exec 3> >(trap '' INT TERM HUP USR1 USR2; exec tee -a "$log.out") # it holds 4 open, so the other tee ends last
    "$@" >&3 2>&4 3>&- 4>&-
    echo $((status = $?)) >"$log.exit"
    exec 3>&- 4>&-
    for _ in {1..50}; do kill -0 "$copier" 2>/dev/null && sleep 0.02; done # an orphan may hold the pipes open for ever
    exit "$status"
}

# Run folder: a requeued job goes on in its own, unless the run has finished or was cancelled or retried since.
(($# == 0)) || fail 2 "this script takes no arguments"
batch_job=$([[ $0 != */slurm_script ]] || echo "$SLURM_JOB_ID") first_path=$PATH task_start=$(date +%s) task_state='' task_cause=''
job_sum=${batch_job:+$(cat "$0" - <<<"${SSH_CONNECTION-}" | cksum)} # job ids come round again, so a job is also known by its script and its login
run_folder=/home/ada/project/outputs/two_nodes_${batch_job:-$(date +%Y%m%d-%H%M%S-%6N)}
while [[ -e $run_folder+ || -e $run_folder && (${SLURM_RESTART_COUNT:-0} == 0 || $(<"$run_folder/started.txt") != *"=$job_sum"*) ]]; do run_folder+=+; done
! grep -qsx state=COMPLETED "$run_folder/status.txt" || exit 0
[[ ! -e $run_folder/cancelled && ! -e $run_folder/attempts/1 ]] || fail 1 "not running $run_folder, since it was cancelled or started again"
{ mkdir -p "$run_folder/claim" && exec {task_claimed}<"$run_folder/claim" && echo '*' >"$run_folder/.gitignore"; } || fail 1 "cannot make $run_folder"
printf '%s\n' "host=$HOSTNAME" "job=$batch_job" "sum=$job_sum" "cluster=${SLURM_CLUSTER_NAME-}" "folder=$run_folder" \
    "stat=$(</proc/$$/stat)" >>"$run_folder/started.txt"
(cd /home/ada/project && git rev-parse --verify HEAD && GIT_OPTIONAL_LOCKS=0 git status --porcelain -uno) >"$run_folder/git.txt" 2>/dev/null
printf '%s\n' "${BASH_EXECUTION_STRING:-$(<"$0")}" >"$run_folder/submit.sh"
for _fd in 1.out 2.err; do [[ -z $batch_job || $run_folder/log.out -ef /dev/fd/${_fd%.*} ]] || cp -Pf "/proc/$$/fd/${_fd%.*}" "$run_folder/log.${_fd#*.}"; done
[[ -n $batch_job ]] || exec > >(trap '' INT TERM HUP; tee -a "$run_folder/log.out" <&0 &) 2> >(trap '' INT TERM HUP; tee -a "$run_folder/log.err" <&0 >&2 &)
echo "expcompile: run folder $run_folder" >&2
export EXPCOMPILE_RUN_DIR=$run_folder EXPCOMPILE_UNIT_DIR=$run_folder EXPCOMPILE_TREE=$run_folder/ PYTHONUNBUFFERED=${PYTHONUNBUFFERED-1}
task_earlier=$(awk -F= '{ v[$1] = $2 } END { print v["earlier"] + (v["end"] ? v["end"] - v["start"] : 0) }' "$run_folder/status.txt" 2>/dev/null)
trap 'end_task $?' EXIT
trap 'task_state=CANCELLED; exit 130' INT
trap 'task_state=CANCELLED; exit 143' TERM HUP
write_status RUNNING || fail 1 "cannot write $run_folder/status.txt"

# Set-up
cd /home/ada/project || fail 3 'preflight: cannot enter the working folder'
[[ -n ${SLURM_JOB_NODELIST-} ]] || fail 2 'this needs a Slurm allocation: use sbatch or salloc'
unset SLURM_CLUSTERS # scontrol and srun are to ask this job's own cluster
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
for MASTER_ADDR in "$first_node" $(scontrol show node "$first_node" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p') \
    $([[ $first_node != "${SLURMD_NODENAME-}" ]] || hostname -I); do
    getent ahosts "$MASTER_ADDR" | head -n 1 | grep -qvE '^(127\.|::1 )' && break # a node's own name may resolve to loopback
done || fail 1 "cannot find an address for $first_node other than loopback"
export MASTER_ADDR MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
while timeout 2 bash -c ": </dev/tcp/$MASTER_ADDR/$MASTER_PORT" 2>/dev/null; do MASTER_PORT=$((20000 + RANDOM % 10000)); done
export OMP_NUM_THREADS=1
export CUDA_VISIBLE_DEVICES="${CUDA_VISIBLE_DEVICES-0,1}"
command -p mkdir -p "$EXPCOMPILE_UNIT_DIR/ranks" && command -p rm -f "$EXPCOMPILE_UNIT_DIR"/ranks/*.{exit,warned}
printf '%s\n' '#!/bin/bash' "$(declare -f run_rank)" 'run_rank "$@"' | command -p install /dev/stdin "$EXPCOMPILE_UNIT_DIR/rank.sh"

# Checks, on every node
preflight() {
    type -P -- torchrun >/dev/null || report missing-program "cannot find the program $_"
    type -P -- python >/dev/null || report missing-program "cannot find the program $_"
    test -e /home/ada/project/train.py || report missing-program "missing program $_"
    ((${failed_checks:-0} == 0))
}
srun --nodes=2 --ntasks=2 --ntasks-per-node=1 --kill-on-bad-exit=0 --wait=0 --export=ALL \
    bash -c "$(declare -f preflight report); preflight" || fail 3 'preflight failed'

# Launch. Each of srun's tasks runs `task`; Slurm's variables have their task's values only there.
task() {
    export PYTHON_EXEC="${EXPCOMPILE_UNIT_DIR}/rank.sh" EXPCOMPILE_PYTHON=python
    exec torchrun \
        --nnodes=2 \
        "--node_rank=${SLURM_NODEID}" \
        --nproc_per_node=2 \
        "--rdzv_id=${SLURM_JOB_ID}" \
        "--master_addr=${MASTER_ADDR}" \
        "--master_port=${MASTER_PORT}" \
        /home/ada/project/train.py
}
srun --nodes=2 --ntasks=2 --ntasks-per-node=1 --kill-on-bad-exit=1 --export=ALL bash -c "$(declare -f task); task" <&0 &
wait $! # bash runs traps only while it waits
exit_status=$?
[[ -z ${SLURM_JOB_ID-} ]] || job_info=$(env -u SLURM_CLUSTERS -u SLURM_TIME_FORMAT scontrol show job "$SLURM_JOB_ID" 2>/dev/null) || sleep 1 || sleep 1
[[ ${job_info-} != *@(State=COMPLETING|PreemptTime=[0-9])* && ! -e $EXPCOMPILE_RUN_DIR/cancelled ]] || kill $$ # Slurm signals the program first
((exit_status == 0)) || exit "$exit_status"

# record: {"format":2,"name":"two_nodes","kind":"single","scripts":[{"launch_ids":["experiment"],"calls_srun":true}],"source":"/home/ada/project/two_nodes.yaml"
# record: ,"site":"generic","workdir":"/home/ada/project","fingerprint":"778f2463cb30","code":"/home/ada/project","yaml":"name: two_nodes\nlaunch:\n  workdir: /
# record: home/ada/project\n  site: generic\n  script: /home/ada/project/train.py\n  num_nodes: 2\n  num_gpus: 2\n"}
