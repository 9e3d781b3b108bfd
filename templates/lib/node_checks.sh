# shellcheck shell=bash
check_nvidia_gpus() { # COUNT
    local listing
    listing=$(timeout 60 nvidia-smi -L 2>&1) || { report gpus "cannot count the GPUs: ${listing%%$'\n'*}"; return; }
    expect_gpus "$1" "$(grep -c '^GPU [0-9]' <<<"$listing")" "$listing" CUDA_VISIBLE_DEVICES
}

check_amd_gpus() { # COUNT: Hygon's too
    local listing tool
    tool=$(type -P hy-smi rocm-smi amd-smi | head -n 1)
    case $tool in
        '') listing='there is no hy-smi, rocm-smi or amd-smi' && false ;;
        */amd-smi) listing=$(timeout 60 "$tool" list 2>&1) ;;
        *) listing=$(timeout 60 "$tool" --showuse 2>&1) ;;
    esac || { report gpus "cannot count the GPUs: ${listing%%$'\n'*}"; return; }
    expect_gpus "$1" "$(grep -oE '^(GPU|DCU|HCU)(\[|: )[0-9]+' <<<"$listing" | sort -u | wc -l)" '' \
        ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES
}

check_ascend_gpus() { expect_gpus "$1" "$(compgen -G '/dev/davinci[0-9]*' | wc -l)" '' ASCEND_RT_VISIBLE_DEVICES; }

check_torch_gpus() { # PYTHON...
    local code='import torch; print(getattr(torch, "accelerator", torch.cuda).is_available())'
    [[ $("$@" -c "$code" 2>/dev/null </dev/null) != *False ]] ||
        report gpus "PyTorch sees no GPU, so each rank would train alone. To train on CPUs, set launch.num_gpus=0"
}

expect_gpus() { # WANTED PRESENT LISTING MASK_VARIABLE...: each mask counts within the one before it
    local count=$2 name ids id valid masks=''
    for name in "${@:4}"; do
        [[ -n ${!name+set} ]] || continue
        IFS=, read -ra ids <<<"${!name}"
        valid=0 masks+=", $name=${!name}"
        for id in "${ids[@]}"; do # the drivers, too, stop at the first entry that names no GPU
            if [[ $id =~ ^[0-9]+$ ]]; then ((10#$id < count)); else [[ $id == ???-* && ${3:-$id} == *"$id"* ]]; fi || break
            valid=$((valid + 1))
        done
        count=$valid
    done
    ((count >= $1)) || report gpus "$count of the $1 GPUs needed are visible (the node shows $2$masks)"
}

check_interface() { # LIST: of prefixes, as NCCL reads it. With `=` they are whole names; `^` excludes them.
    local list=${1#^} names name pattern patterns matches
    IFS=, read -ra patterns <<<"${list#=}"
    names=$(sed -n 's/^ *\([^ :|]*\):.*/\1/p' /proc/net/dev)
    for name in $names; do
        matches=
        for pattern in "${patterns[@]}"; do
            if [[ $name == "${pattern%:*}" || ($list != =* && $name == "${pattern%:*}"*) ]]; then matches=yes; fi
        done
        if [[ $1 == ^* ]]; then [[ -z $matches ]]; else [[ -n $matches ]]; fi && return
    done
    report interface "NCCL_SOCKET_IFNAME=$1 leaves none of the interfaces ${names//$'\n'/, }"
}

check_master() { # ADDRESS PORT: nothing listens there yet, so a refusal is an answer too
    local said
    # shellcheck disable=SC2016  # the inner shell expands its own arguments
    said=$(LC_ALL=C timeout 10 bash -c ': <"/dev/tcp/$0/$1"' "$1" "$2" 2>&1) && return
    said=${said%%$'\n'*} said=${said##*: }
    [[ $said == 'Connection refused' ]] || report master "cannot reach the master $1:$2: ${said:-no answer in 10 s}"
}

check_disk() { # FOLDER MEGABYTES: a folder that is still to be made counts as the nearest above it
    local folder=$1 free
    until [[ -e $folder ]]; do folder=$(dirname -- "$folder"); done
    free=$(timeout 60 df -Pm -- "$folder" | sed -nE '2s/.* ([0-9]+) +([0-9]+%|-) .*/\1/p')
    [[ -n $free ]] || { report disk "cannot read the free space of $folder"; return; }
    ((free >= $2)) || report disk "$1 has $free MB free, and needs $2 MB"
}

check_imports() { # 'MODULE...' FOLDER PYTHON...: as the program would import them, with its folder first on the path
    local said line status code='import importlib, sys
sys.path[0] = sys.argv[1]
for name in sys.argv[2].split():
    try:
        importlib.import_module(name)
    except BaseException as error:
        print("\ncannot import %s: %s: %s" % (name, type(error).__name__, " ".join(str(error).split())), flush=True)'
    said=$("${@:3}" -c "$code" "$2" "$1" 2>&1 </dev/null)
    status=$?
    while IFS= read -r line; do
        [[ $line != 'cannot import '* ]] || report import "$line"
    done <<<"$said"
    ((status == 0)) || report import "importing $1 ended with status $status: ${said##*$'\n'}"
}
