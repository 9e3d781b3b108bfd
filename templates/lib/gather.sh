gather_points() { # STAGE...: fills gathered/STAGE with a link to that stage's folder for each point
    local PATH=$first_path run=${EXPCOMPILE_SWEEP_DIR:-$EXPCOMPILE_RUN_DIR} stage links folder name
    for stage; do
        links=$EXPCOMPILE_UNIT_DIR/gathered/$stage
        { rm -rf -- "$links" && mkdir -p -- "$links"; } || fail 1 "cannot make $links"
        for folder in "${task_after[@]-stages/$stage}"; do
            [[ /$folder == */stages/"$stage" && -d $run/$folder ]] || continue # `when` may have switched it off
            [[ $folder == points/* ]] && name=${folder#points/} || name=all
            [[ -e $run/$folder/point.json ]] || echo '{}' >"$run/$folder/point.json"
            ln -srT -- "$run/$folder" "$links/${name%%/*}" || fail 1 "cannot write $links"
        done
    done
}
