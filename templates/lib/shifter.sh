shifter_options() { # VARIABLE...: their values win over the image's
    save_variables "$@" "${!MASTER_@}" # --env would show them to every user of the node
    set -- "${mounts[@]}"
    while (($#)); do
        container_options+=("--volume=$1:$2")
        [[ $3 == rw ]] || container_options[${#container_options[@]} - 1]+=:ro
        shift 3
    done
}
