#!/bin/bash
#SBATCH --job-name=one_node
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --time=12:00:00
#SBATCH --output=one_node-%j.out
#SBATCH --open-mode=append
# Experiment one_node, compiled by expcompile from one_node.yaml. It needs only bash to run.

fail() { printf 'expcompile: %s\n' "${task_cause:=$2}" >&2; exit "$1"; }
report() { printf 'preflight: %s: %s\n' "${SLURMD_NODENAME:-$HOSTNAME}" "$2" >&2; failed_checks=$((failed_checks + 1)); }
write_status() { # STATE [EXIT_STATUS]: by rename, or in place if the disk is full. A descriptor follows the folder if it is moved.
    local text file=/proc/self/fd/$task_claimed/../status.txt PATH=$first_path
    printf -v text '%s\n' "state=$1" "exit=${2-}" "fingerprint=a2b6f6b6e070" "start=$task_start" "end=${2:+$(printf '%(%s)T' -1)}" "job=$batch_job" \
        "pid=$BASHPID" "nodes=${SLURM_JOB_NODELIST:-$HOSTNAME}" "restarts=${SLURM_RESTART_COUNT:-0}" "earlier=$task_earlier" "cause=${task_cause//$'\n'/ }"
    { printf %s "$text" >"$file.new" && mv -f "$file.new" "$file"; } || { [[ -n ${2-} ]] && printf %s "$text" 1<>"$file"; }
}
end_task() { # EXIT_STATUS
    trap '' INT TERM HUP USR1
    if (($1)); then write_status "${task_state:-FAILED}" "$1"; else write_status COMPLETED 0; fi
    ! kill "${program_pid-}" 2>/dev/null || timeout 10 tail --pid="$program_pid" -s 0.1 -f /dev/null || kill -KILL "$program_pid" # it gets 10 s to end
}

# Run folder: a requeued job goes on in its own, unless the run has finished or was cancelled or retried since.
(($# == 0)) || fail 2 "this script takes no arguments"
batch_job=$([[ $0 != */slurm_script ]] || echo "$SLURM_JOB_ID") first_path=$PATH task_start=$(date +%s) task_state='' task_cause=''
job_sum=${batch_job:+$(cat "$0" - <<<"${SSH_CONNECTION-}" | cksum)} # job ids come round again, so a job is also known by its script and its login
run_folder=/home/ada/project/outputs/one_node_${batch_job:-$(date +%Y%m%d-%H%M%S-%6N)}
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
export OMP_NUM_THREADS=1
export CUDA_VISIBLE_DEVICES="${CUDA_VISIBLE_DEVICES-0}"

# Checks
type -P -- python >/dev/null || report missing-program "cannot find the program $_"
test -e /home/ada/project/train.py || report missing-program "missing program $_"
((${failed_checks:-0} == 0)) || fail 3 'preflight failed'

# Launch
python /home/ada/project/train.py <&0 &
program_pid=$!
exec 9> >(read -r; grep -qsx state=RUNNING "$EXPCOMPILE_UNIT_DIR/status.txt" && task_cause=killed end_task 137) # if this script is killed, stop the program
wait "$program_pid" # bash runs traps only while it waits
exit_status=$?
[[ -z ${SLURM_JOB_ID-} ]] || job_info=$(env -u SLURM_CLUSTERS -u SLURM_TIME_FORMAT scontrol show job "$SLURM_JOB_ID" 2>/dev/null) || sleep 1 || sleep 1
[[ ${job_info-} != *State=COMPLETING* && ! -e $EXPCOMPILE_RUN_DIR/cancelled ]] || kill $$ # Slurm signals the program first
((exit_status == 0)) || exit "$exit_status"

# record: {"format":2,"name":"one_node","kind":"single","scripts":[{"launch_ids":["experiment"]}],"source":"/home/ada/project/one_node.yaml","site":"generic","w
# record: orkdir":"/home/ada/project","fingerprint":"a2b6f6b6e070","code":"/home/ada/project","yaml":"name: one_node\nlaunch:\n  workdir: /home/ada/project\n  s
# record: ite: generic\n  script: /home/ada/project/train.py\n"}
