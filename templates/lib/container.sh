# shellcheck shell=bash
# shellcheck disable=SC2034  # the script passes container_options to the runtime
mount_paths() { # PATH...: adds to `mounts` (host, inside, mode, ...) those that this node has, and what they link to
    local given path known
    for given; do
        [[ $given == /* && -e $given ]] || continue # the image may have it
        for path in "${given%/}" "$(readlink -f -- "$given")"; do
            [[ -d $path || $path != /*/*/* ]] || path=${path%/*} # a file comes with its folder
            case ${path%/}/ in # these are the image's own
                / | /usr/ | /opt/ | /var/ | /usr/local/ | /usr/bin/* | /usr/sbin/* | /usr/lib*/* | /usr/local/bin/*) continue ;;
                /usr/local/lib/* | /bin/* | /sbin/* | /lib/* | /lib64/* | /etc/* | /dev/* | /proc/* | /sys/*) continue ;;
            esac
            for known in "${mounts[@]}"; do [[ $path/ != "$known"/* ]] || continue 2; done
            mounts+=("$path" "$path" rw)
        done
    done
}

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

shifter_options() { # VARIABLE...: their values win over the image's
    save_variables "$@" "${!MASTER_@}" # --env would show them to every user of the node
    set -- "${mounts[@]}"
    while (($#)); do
        container_options+=("--volume=$1:$2")
        [[ $3 == rw ]] || container_options[${#container_options[@]} - 1]+=:ro
        shift 3
    done
}

save_variables() { # VARIABLE...: in one that no image sets
    local name
    EXPCOMPILE_SAVED=$(for name; do [[ -z ${!name+set} ]] || printf 'export %s=%q\n' "$name" "${!name}"; done)
    export EXPCOMPILE_SAVED
}

restore_variables() { eval "${EXPCOMPILE_SAVED-}"; unset EXPCOMPILE_SAVED; }
