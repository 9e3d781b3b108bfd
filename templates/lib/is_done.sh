is_done() { # FOLDER FINGERPRINT: it completed, and with the same values
    local status
    [[ -f $1/status.txt ]] || return 1
    IFS= read -r -d '' status <"$1/status.txt"
    [[ $status == state=COMPLETED$'\n'*$'\n'"fingerprint=$2"$'\n'* ]]
}
