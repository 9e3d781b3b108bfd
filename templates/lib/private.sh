privately() { # WHO COMMAND...: they cannot read the experiment file, so they cannot read what this writes either
    local mask
    mask=$(umask)
    umask "$1="
    "${@:2}"
    umask "$mask"
}
