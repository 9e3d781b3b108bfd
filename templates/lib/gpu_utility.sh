# Shares one machine among runs, points and workers, within the local_* limits. Needs bash 4.2 and flock.
#
#   dispatch NAME LOG NUM_GPUS COMMAND...   wait for room, then start COMMAND in the background
#   wait_for_gpus NUM_GPUS                  wait for room in the same way, and pin this shell
#   dispatch_finish                         wait for every point and sum up; 1 if any failed
#   dispatch_stop [SECONDS]                 TERM the running points, and KILL what is left after 15 s
#   gpu_readings                            INDEX FREE_MB TOTAL_MB UTIL for each GPU; N/A where unknown
#
# `dispatch` starts nothing once the file that $dispatch_unless names has any text.
# No loop here has `break` or `continue`: bash drops a trapped signal that comes during either, such as a cancel's.

declare -F fail >/dev/null || fail() { printf 'error: %s\n' "$2" >&2; exit "$1"; }

# The caller's masks, noted before any set-up can export its own.
_mask_cuda=${CUDA_VISIBLE_DEVICES-all} _mask_rocr=${ROCR_VISIBLE_DEVICES-all}
_mask_hip=${HIP_VISIBLE_DEVICES-$_mask_cuda} _mask_ascend=${ASCEND_RT_VISIBLE_DEVICES-}

_gpu_free=() _gpu_total=() _gpu_util=() _gpu_points=() # by GPU index
_run_name=() _run_log=() _run_gpus=()                  # by the pid of a running point
_run_failed=() _run_done=0 _run_shown=0 _run_ready='' _run_forking='' _run_reason='' _run_bar='' _run_quiet=''
_run_skipped='' _run_drawn='' _run_redraw=${EXPCOMPILE_REDRAW-} # set when stderr is a file that is copied to a terminal
unset EXPCOMPILE_REDRAW
_gpu_hip=() _gpu_of_hip=()                             # HIP's number for each of the tool's, and the reverse
_gpu_pool=() _gpu_known='' _gpu_failures=0 _cpu_said=''
_cpu_ticks=0 _cpu_idle=0 _cpu_my_ticks=0 _cpu_all=0 _cpu_mine=0 _ram_all=0 _ram_mine=0

# --- Reading the machine ---

# PyTorch calls AMD's and Hygon's devices "cuda" too, so that default takes whichever tool is here.
_gpu_find_tool() {
    case ${local_device:-cuda} in
        cuda) set -- nvidia-smi hy-smi rocm-smi amd-smi ;;
        rocm) set -- rocm-smi amd-smi ;;
        dcu) set -- hy-smi rocm-smi ;;
        *) set -- ;;
    esac
    for _gpu_tool; do type -P "$_gpu_tool" >/dev/null && return 0; done
    _gpu_tool=''
}

# Fills _gpu_free, _gpu_total and _gpu_util, leaving empty whatever is not a number.
_gpu_read() {
    local text line id='' value used=() status=0 number='^[[:space:]]*([0-9]+)'
    local row='^([0-9]+), *([0-9]*)[^,]*, *([0-9]*)[^,]*, *([0-9]*)' label='^(GPU|DCU|HCU)(\[|: )([0-9]+)'
    _gpu_free=() _gpu_util=()
    case $_gpu_tool in
        '') return 0 ;;
        nvidia-smi) set -- --query-gpu=index,memory.free,memory.total,utilization.gpu \
            --format=csv,noheader,nounits ;;
        amd-smi) set -- metric --usage --mem-usage ;;
        *) set -- --showuse --showmeminfo vram ;;
    esac
    text=$(timeout 30 "$_gpu_tool" "$@" 2>&1 </dev/null) || status=$?
    while ((status == 0)) && IFS= read -r line; do
        if [[ $line =~ $row ]]; then
            id=${BASH_REMATCH[1]}
            _gpu_free[id]=${BASH_REMATCH[2]} _gpu_total[id]=${BASH_REMATCH[3]} _gpu_util[id]=${BASH_REMATCH[4]}
        elif [[ $line =~ $label ]]; then
            id=${BASH_REMATCH[3]} && _gpu_free[id]=''
        fi
        if [[ $id && ${line##*:} =~ $number ]]; then
            value=${BASH_REMATCH[1]}
            [[ $line == *'(B):'* ]] && value=$((value >> 20))
            case $line in
                *'Total Memory ('* | *TOTAL_VRAM:*) _gpu_total[id]=$value ;;
                *'Used Memory ('* | *USED_VRAM:*) used[id]=$value ;;
                *'U use (%)'* | *GFX_ACTIVITY:*) _gpu_util[id]=$value ;;
            esac
        fi
    done <<<"$text"
    for id in "${!used[@]}"; do _gpu_free[id]=${_gpu_total[id]:+$((_gpu_total[id] - used[id]))}; done
    ((${#_gpu_free[@]})) && return 0
    case $status:$text in 0: | *'No devices were found'* | *'No AMD GPUs'*) return 0 ;; esac
    text=${text//$'\n'/ }
    _gpu_error="$_gpu_tool gave no readings (exit $status): ${text:0:200}"
    return 1
}

# AMD's tools number the GPUs in bus order, and HIP in the order of the driver's nodes.
_gpu_read_hip_order() {
    local line id='' by_node=() label='^GPU(\[|: )([0-9]+)' node='(HIP_ID|NODE_ID|Node ID):[[:space:]]*([0-9]+)' nodes=()
    while IFS= read -r line; do
        [[ $line =~ $label ]] && id=${BASH_REMATCH[2]}
        [[ $id && $line =~ $node ]] && nodes[id]=${BASH_REMATCH[2]}
    done < <({ timeout 30 amd-smi list -e || timeout 30 amd-smi list || timeout 30 rocm-smi --showproductname; } 2>/dev/null </dev/null)
    for id in "${!nodes[@]}"; do by_node[nodes[id]]=$id; done
    ((${#by_node[@]} == ${#_gpu_free[@]})) || return 0
    _gpu_of_hip=("${by_node[@]}")
    for id in "${!_gpu_of_hip[@]}"; do _gpu_hip[_gpu_of_hip[id]]=$id; done
}

gpu_readings() {
    local id
    _gpu_find_tool
    _gpu_read || { printf '%s\n' "$_gpu_error" >&2; return 1; }
    for id in "${!_gpu_free[@]}"; do
        echo "$id ${_gpu_free[id]:-N/A} ${_gpu_total[id]:-N/A} ${_gpu_util[id]:-N/A}"
    done
}

# Prints the CPU ticks (with those of ended children) and the resident kB of one user's processes.
_load_of_user() {
    printf '%s\n' "$_load_proc"/[0-9]* | awk -v uid="$_load_uid" '{
        status = $0 "/status"; stat = $0 "/stat"; mine = 0
        while ((getline < status) > 0) {
            if ($1 == "Uid:" && !(mine = $2 == uid)) break
            if ($1 == "VmRSS:") kb += $2
        }
        if (mine && (getline < stat) > 0) { sub(/.*\) /, ""); ticks += $12 + $13 + $14 + $15 }
        close(status); close(stat)
    } END { printf "%.0f %.0f\n", ticks, kb }'
}

# Use in hundredths of a percent. CPU use is counted since the last sample, so no point sleeps for it.
_load_read() {
    local key='' kb total=1 available=1 t ticks idle mine IFS=' '
    [[ -r $_load_proc/stat && -r $_load_proc/meminfo ]] || return 0
    while [[ $key != MemAvailable: ]] && read -r key kb _; do
        case $key in MemTotal:) total=$kb available=$kb ;; MemAvailable:) available=$kb ;; esac
    done <"$_load_proc/meminfo"
    _ram_all=$((10000 * (total - available) / total))
    read -ra t <"$_load_proc/stat"
    idle=$((t[4] + t[5])) ticks=$((t[1] + t[2] + t[3] + t[4] + t[5] + t[6] + t[7] + t[8]))
    ((ticks - _cpu_ticks >= 15 * _cpu_count)) || return 0 # too short a span to judge by
    _cpu_all=$((10000 - 10000 * (idle - _cpu_idle) / (ticks - _cpu_ticks)))
    if [[ $local_constrain_mine == true ]]; then
        mine=$(_load_of_user)
        _cpu_mine=$((10000 * (${mine% *} - _cpu_my_ticks) / (ticks - _cpu_ticks)))
        _ram_mine=$((10000 * ${mine#* } / total)) _cpu_my_ticks=${mine% *}
    fi
    _cpu_ticks=$ticks _cpu_idle=$idle
}

# --- Deciding: a check that fails leaves what it waits for in _run_why ---

_run_prepare() {
    local key LC_ALL=C
    : "${local_gpu_ids=}" "${local_min_free_mb:=5000}" "${local_max_gpu_util:=90}" "${local_settle_seconds:=10}" \
        "${local_max_per_gpu=}" "${local_max_parallel=}" "${local_serial:=false}" "${local_device:=cuda}" \
        "${local_max_cpu:=77}" "${local_max_ram:=80}" "${local_constrain_total:=true}" \
        "${local_constrain_mine:=false}" "${local_constrain_rate:=2}" "${local_username=}" "${dispatch_total=}"
    for key in local_{min_free_mb,max_gpu_util,settle_seconds,max_cpu,max_ram,constrain_rate}; do
        [[ ${!key} =~ ^(0|[1-9][0-9]*)(\.[0-9]+)?$ ]] || fail 2 "${key#local_} must be a number, not '${!key}'"
    done
    [[ ${EXPCOMPILE_POLL_SECONDS:-1} =~ ^[0-9]*\.?[0-9]+[smh]?$ ]] ||
        fail 2 "EXPCOMPILE_POLL_SECONDS must be a time such as 5 or 5s, not '$EXPCOMPILE_POLL_SECONDS'"
    for key in local_max_{per_gpu,parallel}; do
        [[ ${!key} =~ ^([1-9][0-9]*)?$ ]] || fail 2 "${key#local_} must be 1 or more, not '${!key}'"
    done
    printf -v _cpu_limit %.0f "${local_max_cpu}e2"
    printf -v _ram_limit %.0f "${local_max_ram}e2"
    printf -v _load_rate %.0f "${local_constrain_rate}e2"
    _load_proc=${EXPCOMPILE_PROC:-/proc} _load_uid=$UID _run_ready=1
    if [[ $local_constrain_mine == true && $local_username ]]; then
        _load_uid=$(id -u -- "$local_username" 2>/dev/null) || fail 2 "there is no user '$local_username'"
    fi
    _cpu_count=$(OMP_NUM_THREADS='' OMP_THREAD_LIMIT='' nproc) || _cpu_count=1 # nproc obeys both
    _gpu_find_tool
    if [[ $local_constrain_total == true && $_cpu_limit -lt 10000 || $local_constrain_mine == true ]]; then
        _load_read && sleep 0.2 # the first sample only sets the baseline
    fi
}

_load_allows() {
    local who=${local_username:-this user} rate=$local_constrain_rate
    _run_why=''
    if [[ $local_constrain_total == true ]]; then
        ((_cpu_all > _cpu_limit && _cpu_limit < 10000)) &&
            _run_why="CPU use of $((_cpu_all / 100))% to fall to $local_max_cpu% (max_cpu)"
        ((_ram_all > _ram_limit)) &&
            _run_why="memory use of $((_ram_all / 100))% to fall to $local_max_ram% (max_ram)"
    fi
    ((_cpu_mine * _load_rate > _cpu_limit * 100)) &&
        _run_why="$who's CPU use of $((_cpu_mine / 100))% to fall to $local_max_cpu%/$rate (constrain_mine)"
    ((_ram_mine * _load_rate > _ram_limit * 100)) &&
        _run_why="$who's memory use of $((_ram_mine / 100))% to fall to $local_max_ram%/$rate (constrain_mine)"
    [[ -z $_run_why ]]
}

# Fills _gpu_pool with the GPUs that may be used: gpu_ids, else the caller's mask, else all.
_gpu_choose_pool() {
    local ids=$local_gpu_ids from=gpu_ids id row outer list IFS=', '
    [[ $_gpu_tool != @(rocm|amd)-smi || ${#_gpu_free[@]} == 0 ]] || _gpu_read_hip_order
    if [[ -z $ids ]]; then
        from="the caller's mask"
        case $_gpu_tool in nvidia-smi) ids=$_mask_cuda ;; '') ids=$_mask_ascend ;; *) ids=$_mask_hip ;; esac
        if [[ $_gpu_tool == @(rocm|amd|hy)-smi && $_mask_rocr != all ]]; then
            # HIP's mask counts within ROCR's, except that Slurm gives both the same list.
            read -ra outer <<<"$_mask_rocr"
            read -ra list <<<"$ids"
            [[ $ids == all || $ids == "$_mask_rocr" ]] && ids=$_mask_rocr list=() || ids=''
            for id in ${list[@]+"${list[@]}"}; do
                [[ $id =~ ^[0-9]+$ && ${outer[10#$id]-} ]] && ids+=${outer[10#$id]},
            done
        fi
    fi
    _gpu_known=1
    [[ ${#_gpu_free[@]} -gt 0 || $local_device == ascend ]] || return 0
    case $ids in '' | -1 | NoDevFiles) return 0 ;; all) ids=${!_gpu_free[*]} ;; esac
    read -ra list <<<"$ids"
    for id in "${list[@]}"; do
        if [[ $id == GPU-* && $_gpu_tool == nvidia-smi ]]; then
            row=$(nvidia-smi --query-gpu=index,uuid --format=csv,noheader | grep -F ", $id") && id=${row%%,*}
        fi
        [[ $from == gpu_ids || ! $id =~ ^(0|[1-9][0-9]*)$ ]] || id=${_gpu_of_hip[id]-$id}
        [[ $id =~ ^(0|[1-9][0-9]*)$ && (-z $_gpu_tool || ${_gpu_free[id]+set}) ]] ||
            _run_refuse "$from names GPU $id, but ${_gpu_tool:-the device} has ${!_gpu_free[*]}"
        _gpu_pool[id]=1
    done
    # Nothing reads these devices, so only a count can keep points apart.
    [[ $_gpu_tool ]] || local_min_free_mb=0 local_max_gpu_util=100 local_max_per_gpu=${local_max_per_gpu:-1}
}

# A GPU is claimed by a kernel lock on an empty folder, opened to read only: any user can take it,
# nothing is written in a shared place, and it cannot outlive its holder.
_gpu_claim() {
    local lock=${EXPCOMPILE_LOCK_DIR:-/tmp}/expcompile-gpu$1.lock fd status=0
    [[ -d $lock ]] || (umask 022 && mkdir -p -- "$lock") 2>/dev/null || :
    [[ -r $lock/. ]] || _run_refuse "cannot open the folder $lock; set EXPCOMPILE_LOCK_DIR"
    exec {fd}<"$lock/."
    flock -n "$fd" || status=$?
    ((status == 0)) && _gpu_locks[$1]=$fd && return 0
    exec {fd}<&-
    ((status == 1)) || _run_refuse "flock cannot lock $lock (exit $status)"
    return 1
}

_gpu_release() {
    local id fd
    for id in "${!_gpu_locks[@]}"; do fd=${_gpu_locks[id]} && exec {fd}<&-; done
    _gpu_locks=()
}

# Claims $1 GPUs: those with the fewest of our points, then with the most free memory.
_gpu_pick() {
    local id big=0 ranked=() notes='' free=${local_min_free_mb%.*} util=${local_max_gpu_util%.*}
    for id in "${!_gpu_pool[@]}"; do
        ((${_gpu_total[id]:-free} < free)) || big=$((big + 1))
        if [[ $free -gt 0 && -z ${_gpu_free[id]-} || $util -lt 100 && -z ${_gpu_util[id]-} ]]; then
            notes+="; GPU $id reads N/A"
        elif ((${_gpu_free[id]:-0} < free)); then
            notes+="; GPU $id has ${_gpu_free[id]} MB free, under min_free_mb $free"
        elif ((${_gpu_util[id]:-0} > util)); then
            notes+="; GPU $id is ${_gpu_util[id]}% busy, over max_gpu_util $util"
        elif [[ $local_max_per_gpu ]] && ((${_gpu_points[id]:-0} >= local_max_per_gpu)); then
            notes+="; GPU $id is at max_per_gpu $local_max_per_gpu"
        else # a sparse array keeps its keys sorted
            ranked[((${_gpu_points[id]:-0} + 1 << 24) - ${_gpu_free[id]:-0} << 10) + id]=$id
        fi
    done
    (($1 <= ${#_gpu_pool[@]})) || _run_refuse "a task needs $1 GPUs, but only ${#_gpu_pool[@]} may be used"
    (($1 <= big)) ||
        _run_refuse "a task needs $1 GPU(s) with $free MB free (min_free_mb), but $big have that much in total"
    if ((${#ranked[@]} >= $1)); then
        for id in "${ranked[@]}"; do
            _gpu_claim "$id" || notes+="; GPU $id is settling after a launch"
            ((${#_gpu_locks[@]} == $1)) && return 0
        done
    fi
    _gpu_release
    _run_why="$1 free GPU(s):${notes#;}"
    return 1
}

_run_admit() {
    local running=${#_run_name[@]}
    [[ ! -s ${dispatch_unless-} ]] || return 0
    ! declare -F _run_count >/dev/null || _run_count
    _load_read
    _run_why="a point to end (max_parallel $local_max_parallel)"
    [[ $local_max_parallel ]] && ((running >= local_max_parallel)) && return 1
    _load_allows || return 1
    if (($1 > 0)) && [[ -z $_gpu_known || ${#_gpu_pool[@]} -gt 0 ]]; then
        if ! _gpu_read; then
            [[ $_gpu_known ]] || ((++_gpu_failures < 30)) ||
                _run_refuse "$_gpu_error; to run without GPUs, use device cpu"
            _run_why="a reading: $_gpu_error"
            return 1
        fi
        [[ $_gpu_known ]] || _gpu_choose_pool
        if ((${#_gpu_pool[@]})); then _gpu_pick "$1"; return; fi
    fi
    local slots=${local_max_parallel:-$_cpu_count} cause='no GPU found'
    (($1 > 0)) || cause='no GPU asked for'
    [[ $_cpu_said ]] || _run_say "$cause: running on $slots CPU slot(s)"
    _cpu_said=1 _run_why="one of $slots CPU slot(s)"
    ((running < slots))
}

# --- Running ---

_run_say() { _run_drawn='' && printf '%s%s\n' "$_run_bar" "$1" >&2; }

# Points that have started are left to finish, so that a later one's mistake costs no work.
_run_refuse() {
    if ((${#_run_name[@]})); then
        _gpu_release
        _run_say "starting no more points: $1"
        dispatch_finish || :
    fi
    fail 2 "$1"
}

# Redrawn on a terminal. Elsewhere a line at each 5%, or at 1, 2, ... 10, 20, ... without a total.
_run_progress() {
    [[ -z $_run_quiet ]] || return 0
    local bar='####################--------------------' step=$((${#_run_done} * 10 + ${_run_done:0:1} - 10))
    local text="$_run_done${dispatch_total:+/$dispatch_total} done"
    text+=", ${#_run_name[@]} running, ${#_run_failed[@]} failed"
    if ((${dispatch_total:-0})); then
        step=$((_run_done < dispatch_total ? 20 * _run_done / dispatch_total : 20))
        text="[${bar:20-step:20}] $text"
    fi
    if [[ (-t 2 || $_run_redraw) && $local_serial != true ]]; then
        _run_bar=$'\r\e[K'
        [[ $text == "$_run_drawn" ]] || printf '%s%s' "$_run_bar" "$text" >&2
        _run_drawn=$text
    elif ((step != _run_shown)); then
        _run_shown=$step
        _run_say "$text"
    fi
}

_run_reap() {
    local pid
    for pid in "${!_run_name[@]}"; do kill -0 "$pid" 2>/dev/null || _run_note_end "$pid"; done
    _run_progress
}

_run_note_end() { # PID
    local pid=$1 id status IFS=,
    wait "$pid" && status=0 || status=$?
    if ((status == 137)) && declare -F await_keeper >/dev/null; then # a point keeps its place while its program runs
        outlives_script "${_run_log[pid]%/*}" && return
        await_keeper "${_run_log[pid]%/*}" 137 && status=0
    fi
    ((status == 0)) || _run_failed+=("${_run_name[pid]} failed with exit status $status; log: ${_run_log[pid]}")
    for id in ${_run_gpus[pid]}; do _gpu_points[id]=$((${_gpu_points[id]:-1} - 1)); done
    unset '_run_name[pid]' '_run_log[pid]' '_run_gpus[pid]'
    _run_done=$((_run_done + 1))
}

# Tries a check until it passes: quickly at first, so that short points are not paced by the poll.
_run_until() {
    local tries=0 naps=(0.01 0.02 0.04 0.08 0.15 0.3)
    until _run_reap; "$@"; do
        # A reason is new if it differs in more than its numbers.
        if [[ $tries -gt 0 && $_run_why && ${_run_why//[0-9]/} != "$_run_reason" ]]; then
            _run_reason=${_run_why//[0-9]/}
            _run_say "waiting for $_run_why"
            _run_progress
        fi
        sleep "${naps[tries++]:-${EXPCOMPILE_POLL_SECONDS:-1}}"
    done
}

_run_idle() { _run_why='' && ((${#_run_name[@]} == 0)); }

apply_gpu_pin() {
    [[ ${pinned_gpus-} ]] || return 0
    local _id _ids
    IFS=, read -ra _ids <<<"$pinned_gpus"
    case $_gpu_tool in
        nvidia-smi) export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=$pinned_gpus ;; # nvidia-smi's order
        '') export ASCEND_RT_VISIBLE_DEVICES=$pinned_gpus ;;
        *) # these would renumber the devices under HIP's mask
            unset ROCR_VISIBLE_DEVICES CUDA_VISIBLE_DEVICES GPU_DEVICE_ORDINAL
            export HIP_VISIBLE_DEVICES=
            for _id in "${_ids[@]}"; do HIP_VISIBLE_DEVICES+=${HIP_VISIBLE_DEVICES:+,}${_gpu_hip[_id]-$_id}; done
            ;;
    esac
}

# The point's own shell. It has no locals, which would hide the script's variables from COMMAND.
_run_point() {
    pinned_gpus=$1 _run_name=() _run_forking='' dispatch_unless='' # the other points are not this shell's to stop
    if [[ $pinned_gpus ]]; then
        # This reader keeps the claims for the settle time, or until the point and its children have ended.
        # shellcheck disable=SC2034
        exec {_gpu_settling}> >(trap '' TSTP; read -rt "$local_settle_seconds" <&0 &>/dev/null &)
        _gpu_release
        apply_gpu_pin
    fi
    "${@:2}"
}

_run_await_room() { # NUM_GPUS: sets the caller's _gpus and _gpu_locks
    local _id
    [[ $_run_ready ]] || _run_prepare
    _run_until _run_admit "$1"
    for _id in "${!_gpu_locks[@]}"; do
        _gpus+=${_gpus:+,}$_id _gpu_points[_id]=$((${_gpu_points[_id]:-0} + 1))
    done
}

dispatch_quietly() { _run_quiet=1 _cpu_said=1; } # for a caller that reports its tasks itself

dispatch_wait() { [[ -z $_run_ready ]] || _run_until _run_idle; }

wait_for_gpus() {
    local _gpus='' _gpu_locks=()
    dispatch_quietly
    _run_await_room "$1"
    _run_point "$_gpus" :
}

dispatch() {
    local _id _gpus='' _gpu_locks=()
    _run_await_room "$3"
    [[ ! -s ${dispatch_unless-} ]] || { _gpu_release; _run_skipped=1; return 0; }
    _run_forking=1
    if [[ $local_serial == true && -t 0 ]]; then
        # Only the foreground process group may read a terminal, so the point stays in the script's.
        (trap '' INT; _run_point "$_gpus" "${@:4}") <&0 &
    else
        set -m # a process group for each point
        if [[ $local_serial == true ]]; then
            (_run_point "$_gpus" "${@:4}") <&0 &
        else
            (_run_point "$_gpus" "${@:4}") </dev/null &
        fi
        set +m
    fi
    _id=$!
    _run_name[_id]=$1 _run_log[_id]=$2 _run_gpus[_id]=$_gpus _run_forking=''
    _gpu_release
    # Traps run during `wait`, but not during a foreground command.
    while [[ $local_serial == true ]] && kill -0 "$_id" 2>/dev/null; do wait "$_id" || :; done
    _run_reap
}

dispatch_finish() {
    local failed
    dispatch_wait
    failed=${#_run_failed[@]}
    _run_say "$((_run_done - failed)) of $_run_done point(s) succeeded"
    ((failed == 0)) || printf '  %s\n' "${_run_failed[@]}" >&2
    _run_failed=() _run_done=0 _run_shown=0 _run_bar=''
    ((failed == 0))
}

# For dispatch_stop: adds the points' descendants to `ours`, and lists those that live in `alive`.
# Those outside the points' process groups (torchrun's workers, say) also go in `strays`.
_run_survey() {
    local file line pid known=0 IFS=' '
    while ((known < ${#ours[@]})); do
        known=${#ours[@]} alive=() strays=()
        for file in /proc/[0-9]*/stat; do
            read -r line <"$file" || line=''
            # shellcheck disable=SC2086 # state, parent, group, ...
            set -- ${line##*) }
            pid=${line%% *}
            if [[ $# -gt 3 && $1 != Z && ${ours[pid]-}${ours[$2]-}${ours[$3]-} ]]; then
                ours[pid]=1 alive+=("$pid")
                [[ ${_run_name[$3]+set} ]] || strays+=("$pid")
            fi
        done
    done
}

dispatch_stop() {
    local pid ours=() alive=() strays=() groups=() deadline=$((SECONDS + ${1:-15}))
    [[ $_run_forking && ${!-} ]] && _run_name[$!]='' # the signal came between the fork and its record
    ((${#_run_name[@]})) || return 0
    _run_say "stopping ${#_run_name[@]} running point(s)"
    for pid in "${!_run_name[@]}"; do ours[pid]=1 groups+=("-$pid"); done
    {
        _run_survey
        kill -TERM -- "${groups[@]}" ${strays[@]+"${strays[@]}"} || :
        kill -CONT -- "${groups[@]}" ${strays[@]+"${strays[@]}"} || :
        while _run_survey; ((${#alive[@]} && SECONDS <= deadline)); do sleep 0.05 || :; done
        ((${#alive[@]} == 0)) || kill -KILL -- "${groups[@]}" "${alive[@]}" || :
        wait "${!_run_name[@]}" || :
    } 2>/dev/null
    _run_name=() _run_log=() _run_gpus=() _gpu_points=() _run_forking=''
}
