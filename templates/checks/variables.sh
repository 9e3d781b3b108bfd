check_variables() { # NAME...: with `lenient`, a set-up that has not run yet may still set them
    local name status=0
    for name; do
        [[ -z ${!name+set} ]] || continue
        status=1
        [[ -n ${lenient-} || ${reported-} == *" $name "* ]] || report unset-variable "the variable $name is not set"
        reported+=" $name "
    done
    return "$status"
}
