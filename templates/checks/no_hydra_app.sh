check_no_hydra_app() { # SCRIPT: it was not there to be read when this was compiled
    ! grep -qs '^[[:space:]]*@hydra\.main' "$1" ||
        report missing-key "$1 is a Hydra app, and would not get the content; set its stage's config_style to hydra or none"
}
