write_atomic() { # FILE COMMAND...: by rename, so that no reader sees half a file
    local file=$1 draft=$1.$HOSTNAME.$BASHPID PATH=$first_path
    shift
    { [[ -d ${file%/*} ]] || mkdir -p "${file%/*}"; } && "$@" >"$draft" && mv -f "$draft" "$file" && return
    rm -f "$draft"
    fail 1 "cannot write $file"
}
