load_module() { # NAME: `module` may be undefined in a batch shell
    local init messages status
    for init in "${MODULESHOME:-/usr/share/modules}/init/bash" /etc/profile.d/{modules,lmod,z00_lmod}.sh; do
        # shellcheck disable=SC1090
        type module >/dev/null 2>&1 || [[ ! -r $init ]] || source "$init"
    done
    type module >/dev/null 2>&1 || fail 1 "cannot load the module $1: there is no module command"
    messages=$(mktemp) || fail 1 "cannot load the module $1: no temporary file"
    module load "$1" 2>"$messages"
    status=$?
    ! grep -q 'ERROR:[0-9]' "$messages" || status=1 # Environment Modules 3 returns 0 when it fails
    cat "$messages" >&2
    rm -f "$messages"
    ((status == 0)) || fail 1 "cannot load the module $1"
}
