# shellcheck shell=bash
# ADDRESS FOLDER...: prints facts about this machine, one to a line, as `fact`, a name and values between tabs.
# `expcompile site probe` runs it on the login node and on a compute node. An empty ADDRESS is not asked for.
shopt -s extglob
fact() { (IFS=$'\t' && printf 'fact\t%s\n' "$*"); }

reaches() { # ADDRESS: through a proxy, if the variables name one. 2 means that there is nothing to ask with.
    if type -P curl >/dev/null; then
        curl --disable --silent --fail --head --max-time 10 --output /dev/null --url "$1" || return 1
    elif type -P wget >/dev/null; then
        wget --quiet --spider --tries=1 --timeout=10 -- "$1" || return 1
    else
        return 2
    fi
}

fact host "${SLURMD_NODENAME:-$HOSTNAME}"
fact partition "${SLURM_JOB_PARTITION-}"
fact kernel "$(</proc/sys/kernel/random/boot_id)"
fact architecture "$(uname -m)"
sed -n 's/^ *\([^ :|]*\):.*/fact\tinterface\t\1/p' /proc/net/dev
timeout 30 nvidia-smi --query-gpu=name,memory.total,driver_version --format=csv,noheader,nounits 2>/dev/null |
    sed -n 's/^\(.*\), \(.*\), \(.*\)/fact\tgpu\t\1\t\2\t\3/p'
if [[ -n $1 ]]; then
    reaches "$1" </dev/null
    fact internet $?
fi

# Asking for `FOLDER/.` mounts what the automounter keeps. A server that hangs gives no answer, so nothing is said.
mapfile -t mounted < <(cut -d ' ' -f 2 /proc/self/mounts)
for folder in "${@:2}" "${mounted[@]}"; do
    case $folder/ in /dev/shm/ | /var/tmp/) ;; *\\* | // | /@(proc|sys|dev|run|boot|snap|etc|usr|var)/*) continue ;; esac
    kind=$(timeout -s KILL 5 stat --file-system --format=%T -- "$folder/." 2>/dev/null)
    case $? in
        0) fact folder "$folder" "$kind" "$(stat --format=%d:%i -- "$folder/.")" ;;
        1) fact folder "$folder" '' '' ;;
    esac
done 2>/dev/null
fact 'done' ''
