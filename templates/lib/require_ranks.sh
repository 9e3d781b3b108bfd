require_ranks() { # COUNT: for a launcher that may exit 0 though its ranks did not
    local PATH=$first_path succeeded
    succeeded=$(grep -lsx 0 "$EXPCOMPILE_UNIT_DIR"/ranks/*.exit | wc -l)
    ((succeeded >= $1)) || fail 1 "the launcher exited 0, but only $succeeded of $1 ranks succeeded"
}
