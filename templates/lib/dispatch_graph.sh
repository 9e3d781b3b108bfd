dispatch_graph() { # TABLE [FUNCTION MOST_AT_ONCE]...: gives the dispatcher each task once all before it have succeeded
    # These names begin with `_`, since a task's shell sees them.
    local _row _n _rows=() _stages=() _waits=() _ready=() _next=() _started=() _table=$1
    local -A _open=() _followers=() _limits=() _busy=()
    for ((_n = 2; _n < $#; _n += 2)); do _limits[${!_n}]=${*:_n+1:1}; done
    while IFS= read -r _row; do _graph_add "$_row"; done <"$_table"
    dispatch_total=${#_rows[@]}
    trap 'dispatch_stop; task_state=CANCELLED; exit 130' INT
    trap 'dispatch_stop; task_state=CANCELLED; exit 143' TERM HUP
    local _first=0 _launched=0 _fields
    while _run_until _graph_has_news; ((${#_next[@]} || _first < ${#_ready[@]})); do
        if ((${#_next[@]})); then # a point that has begun goes on before another begins
            _n=${_next[-1]}
            unset '_next[${#_next[@]}-1]'
        else
            _n=${_ready[_first++]}
        fi
        IFS=$'\t' read -ra _fields <<<"${_rows[_n]}"
        _run_until _graph_has_room "${_fields[1]}"
        dispatch "${_fields[4]}" "$EXPCOMPILE_RUN_DIR/${_fields[0]}/log.out" "${_fields[3]}" run_point "${_rows[_n]}" note_point
        [[ $_run_skipped ]] ||
            _started[$!]=$_n _busy[${_fields[1]}]=$((${_busy[${_fields[1]}]-0} + 1)) _launched=$((_launched + 1))
    done
    _run_say "$((_launched - ${#_run_failed[@]})) of $dispatch_total task(s) succeeded"
    ((${#_run_failed[@]} == 0)) || printf '  %s\n' "${_run_failed[@]}" >&2
    ((_launched == dispatch_total)) || fail 1 "$((dispatch_total - _launched)) task(s) did not run, since one before them failed"
    ((${#_run_failed[@]} == 0))
}

_graph_add() { # ROW: the table lists a task after those that it waits for
    local fields after=() folder number=${#_rows[@]} waits=0 stage
    IFS=$'\t' read -ra fields <<<"$1"
    is_done "$EXPCOMPILE_RUN_DIR/${fields[0]}" "${fields[2]}" && return
    [[ ${fields[-2]} != \[* ]] || IFS='[ ]' read -ra after <<<"${fields[-2]#\[}"
    for folder in ${after[@]+"${after[@]}"}; do
        [[ -z ${_open[$folder]-} ]] || _followers[$folder]+=" $number" waits=$((waits + 1))
    done
    stage=${fields[0]}
    [[ ${stage#*stages/} != */* ]] || stage=${stage%/*} # a worker's
    _rows+=("$1") _stages+=("$stage") _waits+=("$waits") _open[$stage]=$((${_open[$stage]-0} + 1))
    ((waits)) || _ready+=("$number")
}

_graph_note_ends() {
    local pid
    for pid in "${!_started[@]}"; do [[ ${_run_name[pid]+set} ]] || _graph_note_end "$pid"; done
    _run_why=''
}

_graph_note_end() { # PID
    local pid=$1 folder function fingerprint stage number followers
    IFS=$'\t' read -r folder function fingerprint _ <<<"${_rows[_started[pid]]}"
    stage=${_stages[_started[pid]]} _busy[$function]=$((${_busy[$function]} - 1))
    unset '_started[pid]'
    is_done "$EXPCOMPILE_RUN_DIR/$folder" "$fingerprint" || return 0
    _open[$stage]=$((${_open[$stage]} - 1))
    [[ ${_open[$stage]} == 0 ]] || return 0
    IFS=' ' read -ra followers <<<"${_followers[$stage]-}"
    for ((number = ${#followers[@]} - 1; number >= 0; number--)); do
        ((--_waits[followers[number]])) || _next+=("${followers[number]}")
    done
}

_graph_has_news() { _graph_note_ends; ((${#_next[@]} || _first < ${#_ready[@]} || ${#_started[@]} == 0)); }

_graph_has_room() { _graph_note_ends; [[ -z ${_limits[$1]-} ]] || ((${_busy[$1]-0} < ${_limits[$1]})); }
