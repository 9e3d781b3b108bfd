is_done() { # FOLDER FINGERPRINT: it completed, and with the same values
    local status
    [[ -f $1/status.txt ]] || return 1
    IFS= read -r -d '' status <"$1/status.txt"
    [[ $status == state=COMPLETED$'\n'*$'\n'"fingerprint=$2"$'\n'* ]]
}

outlives_script() { # FOLDER: its end is not recorded, and its keeper or its program still has the folder open
    local open
    grep -qsx state=RUNNING "$1/status.txt" || return 1
    for open in /proc/[0-9]*/fd/[1-9]?; do [[ ! $open -ef $1 ]] || return 0; done
    return 1
}

await_keeper() { # FOLDER EXIT_STATUS: of the task's script. If that was killed, the task may yet succeed.
    (($2 == 137)) || return "$2"
    local PATH=$first_path
    while outlives_script "$1"; do sleep 0.2; done
    grep -qsx state=COMPLETED "$1/status.txt" || return 137
}
