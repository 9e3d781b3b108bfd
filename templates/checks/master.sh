check_master() { # ADDRESS PORT: nothing listens there yet, so a refusal is an answer too
    local said
    # shellcheck disable=SC2016  # the inner shell expands its own arguments
    said=$(LC_ALL=C timeout 10 bash -c ': <"/dev/tcp/$0/$1"' "$1" "$2" 2>&1) && return
    said=${said%%$'\n'*} said=${said##*: }
    [[ $said == 'Connection refused' ]] || report master "cannot reach the master $1:$2: ${said:-no answer in 10 s}"
}
