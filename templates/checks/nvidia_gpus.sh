check_nvidia_gpus() { # COUNT
    local listing
    listing=$(timeout 60 nvidia-smi -L 2>&1) || { report gpus "cannot count the GPUs: ${listing%%$'\n'*}"; return; }
    check_gpu_count "$1" "$(grep -c '^GPU [0-9]' <<<"$listing")" "$listing" CUDA_VISIBLE_DEVICES
}
