after_setup() { # `env.setup` may have changed the shell's options, or put its own EXIT trap in place of ours
    set +eu
    eval "set -- $(trap -p EXIT)"
    [[ ${3-} == 'end_task $?' ]] || users_exit_trap=${3-}
    trap 'end_task $?' EXIT
}
