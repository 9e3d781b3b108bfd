check_outputs() { # PATH...: within the stage's folder
    local path
    for path; do
        [[ -e $EXPCOMPILE_UNIT_DIR/$path ]] || fail 1 "the stage did not create its output $EXPCOMPILE_UNIT_DIR/$path"
    done
}
