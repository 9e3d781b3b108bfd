mount_paths() { # PATH...: adds to `mounts` (host, inside, mode, ...) those that this node has, and what they link to
    local given path known
    for given; do
        [[ $given == /* && -e $given ]] || continue # the image may have it
        for path in "${given%/}" "$(readlink -f -- "$given")"; do
            [[ -d $path || $path != /*/*/* ]] || path=${path%/*} # a file comes with its folder
            case ${path%/}/ in # these are the image's own
                / | /usr/ | /opt/ | /var/ | /usr/local/ | /usr/bin/* | /usr/sbin/* | /usr/lib*/* | /usr/local/bin/*) continue ;;
                /usr/local/lib/* | /bin/* | /sbin/* | /lib/* | /lib64/* | /etc/* | /dev/* | /proc/* | /sys/*) continue ;;
            esac
            for known in "${mounts[@]}"; do [[ $path/ != "$known"/* ]] || continue 2; done
            mounts+=("$path" "$path" rw)
        done
    done
}
