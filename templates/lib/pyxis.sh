pyxis_options() { # VARIABLE...: their values win over the image's
    local name names='' list='' shared=()
    for name in "$@" "${!EXPCOMPILE_@}" "${!MASTER_@}" "${!NVIDIA_@}"; do
        [[ -z ${!name+set} ]] || names+=,$name
        [[ $name == *_VISIBLE_DEVICES ]] || shared+=("$name") # each node has a mask of its own
    done
    set -- "${mounts[@]}"
    while (($#)); do
        list+=,$1:$2
        [[ $3 == rw ]] || list+=:ro
        shift 3
    done
    container_options=("--container-mounts=${list#,}" "--container-workdir=$PWD")
    if [[ $(srun --help) == *--container-env* ]]; then # from Pyxis 0.15
        container_options+=("--container-env=${names#,}")
    else
        save_variables "${shared[@]}"
    fi
}
