check_gpu_count() { # WANTED PRESENT LISTING MASK_VARIABLE...: each mask counts within the one before it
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
