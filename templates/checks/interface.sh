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
