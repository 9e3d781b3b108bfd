check_disk() { # FOLDER MEGABYTES: a folder that is still to be made counts as the nearest above it
    local folder=$1 free
    until [[ -e $folder ]]; do folder=$(dirname -- "$folder"); done
    free=$(timeout 60 df -Pm -- "$folder" | sed -nE '2s/.* ([0-9]+) +([0-9]+%|-) .*/\1/p')
    [[ -n $free ]] || { report disk "cannot read the free space of $folder"; return; }
    ((free >= $2)) || report disk "$1 has $free MB free, and needs $2 MB"
}
