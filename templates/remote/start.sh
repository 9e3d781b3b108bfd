# shellcheck shell=bash
# The command of every session, with a call of `log_in` added and the comments taken out.

answer() { printf '\n\036expcompile ["%s", 0, "%s"]\n' "$1" "${2//[^[:alnum:]. ]/}"; }

start() { # DESCRIPTOR VERSION [INSTALLER]: the request comes on that descriptor
    local python=${EXPCOMPILE_PYTHON-}
    local own=${EXPCOMPILE_REMOTE_DIR:-$HOME/expcompile-remote}/versions/$2-$HOSTTYPE${python//[^[:alnum:]]/-}
    [[ $1 == 0 ]] || exec <&3 3<&-
    unset EXPCOMPILE_START
    cd || exit
    if [[ -z ${3-} ]]; then
        [[ -x $own/bin/python ]] && "$own/bin/python" -I -m expcompile.remote.server && return
        answer missing ""
        return
    fi
    for python in ${python:+"$python"} python3 python3.{13,12,11,10} python; do
        "$python" -Ic 'import sys, venv, zlib; sys.exit(not (3, 10) <= sys.version_info < (3, 14))' 2>/dev/null &&
            exec "$python" -Ic "$3" "$own"
    done
    answer no-python "$(python3 --version 2>&1 || echo no python3)"
}

log_in() { # VERSION [INSTALLER]: modules and $SCRATCH come from the user's own login shell, whichever it is
    local line="exec $BASH --norc -c 'eval \"\$EXPCOMPILE_START\"'" code
    code=$(declare -f answer start) && export EXPCOMPILE_START
    if [[ $SHELL == *csh ]]; then # which closes other descriptors, and takes no command beside -l
        printf -v EXPCOMPILE_START '%s\nstart 0 %q %q' "$code" "$@"
        exec "$SHELL" -c "if (-r /etc/csh.login) source /etc/csh.login; if (-r ~/.login) source ~/.login; $line"
    fi
    printf -v EXPCOMPILE_START '%s\nstart 3 %q %q' "$code" "$@"
    # A profile may read its input, or end in `exec zsh`, which then finds the line there.
    { printf '%s\n' "$line" | "${SHELL:-$BASH}" -l -c "$line"; } 3<&0
}
