read_deepspeed_env() { # VARIABLE...: these keep their values. DeepSpeed reads the file only when it uses ssh.
    local file name value
    for file in ~/"${DS_ENV_FILE:-.deepspeed_env}" "${DS_ENV_FILE:-.deepspeed_env}"; do
        [[ ! -f $file ]] || while IFS='=' read -r name value || [[ -n $name ]]; do
            read -r name <<<"$name"
            read -r value <<<"${value%$'\r'}"
            [[ $name =~ ^[A-Za-z_][A-Za-z0-9_]*$ && " $* " != *" $name "* ]] || continue
            [[ $value == [\"\']* ]] || value=\"$value\"
            eval "export $name=$value" # DeepSpeed hands it to a shell too
        done <"$file"
    done
}

print_hostfile() { # NODES SLOTS
    scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n "1,$1s/\$/ slots=$2/p"
}
