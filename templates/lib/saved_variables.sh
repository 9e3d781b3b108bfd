save_variables() { # VARIABLE...: in one that no image sets
    local name
    EXPCOMPILE_SAVED=$(for name; do [[ -z ${!name+set} ]] || printf 'export %s=%q\n' "$name" "${!name}"; done)
    export EXPCOMPILE_SAVED
}

restore_variables() { eval "${EXPCOMPILE_SAVED-}"; unset EXPCOMPILE_SAVED; }
