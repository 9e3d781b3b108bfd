check_image() { [[ -e $1 || $1 == *://* ]] || report missing-image "missing image $1"; }
