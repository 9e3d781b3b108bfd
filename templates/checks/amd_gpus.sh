check_amd_gpus() { # COUNT: Hygon's too
    local listing tool
    tool=$(type -P hy-smi rocm-smi amd-smi | head -n 1)
    case $tool in
        '') listing='there is no hy-smi, rocm-smi or amd-smi' && false ;;
        */amd-smi) listing=$(timeout 60 "$tool" list 2>&1) ;;
        *) listing=$(timeout 60 "$tool" --showuse 2>&1) ;;
    esac || { report gpus "cannot count the GPUs: ${listing%%$'\n'*}"; return; }
    check_gpu_count "$1" "$(grep -oE '^(GPU|DCU|HCU)(\[|: )[0-9]+' <<<"$listing" | sort -u | wc -l)" '' \
        ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES
}
