apptainer_options() { # VARIABLE...: these get in as they are, despite the image's own values or --cleanenv
    local name
    for name in "$@" "${!EXPCOMPILE_@}" "${!MASTER_@}" "${!SLURM@}"; do
        [[ -z ${!name+set} ]] || export "APPTAINERENV_$name=${!name}" "SINGULARITYENV_$name=${!name}"
    done
    container_options=(--no-eval --pwd "$PWD")
    set -- "${mounts[@]//\"/\"\"}" # --mount is CSV, so unlike --bind it can hold `,` and `:`
    while (($#)); do
        container_options+=(--mount "type=bind,\"source=$1\",\"destination=$2\"")
        [[ $3 == rw ]] || container_options[${#container_options[@]} - 1]+=,ro
        shift 3
    done
}
