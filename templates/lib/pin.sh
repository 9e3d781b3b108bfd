pin_gpus() { # MASK_VARIABLE NUMBERS [ids]: within the GPUs that we were given, unless they are ids outside a job
    local mask=$1 given number
    pinned_variable=$1 pinned_gpus=$2
    # HIP falls back on CUDA's mask.
    [[ $mask != HIP_VISIBLE_DEVICES || -n ${HIP_VISIBLE_DEVICES+1}${ROCR_VISIBLE_DEVICES+1} ]] || mask=CUDA_VISIBLE_DEVICES
    [[ -n $mask && -n ${!mask-} && (${3-} != ids || -n ${SLURM_JOB_ID-}) ]] || return 0
    IFS=, read -ra given <<<"${!mask}"
    pinned_gpus=
    for number in ${2//,/ }; do
        [[ -n ${given[number]-} ]] || fail 1 "there is no GPU $number among the ${#given[@]} in $mask=${!mask}"
        pinned_gpus+=${pinned_gpus:+,}${given[number]}
    done
}

apply_gpu_pin() { export "$pinned_variable=$pinned_gpus"; }
