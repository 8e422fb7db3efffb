# Gives the diagnostic what it needs: Fabric Manager, persistence mode and a host engine.
: >changes

start_unit() {
    state=$(unit_state "$1")
    case $state in inactive | failed) ;; *) return 1 ;; esac
    echo "$1 $state" >>units
    if said=$(as_root 90 systemctl start "$1"); then
        echo "started $1" >>changes
    else
        echo "could not start $1 ($(last "$said"))" >>changes
        return 1
    fi
}

# start_daemon ROOT PROGRAM...: it leaves the job, so that the undo can end it gently, and is marked to be found.
start_daemon() {
    as=$1 name=$2
    program=$(command -v "$name") || return 1
    shift 2
    mkdir -p daemons
    echo "$as" >daemons-user
    (cd daemons && exec $as env -u NODEPROOF_JOB "NODEPROOF_DAEMON=$NODEPROOF_SCRATCH" "DCGM_HOME_DIR=$PWD" \
        setsid "$program" "$@") </dev/null >"$name.log" 2>&1 &
    daemon=$!
}

fabric_manager_runs() {
    grep -qsx nv-fabricmanage /proc/[0-9]*/comm
}

# Its exit status also covers NVSwitches and network cards.
engine_answers() {
    ask discovery -l >discovery
    grep -q 'GPUs* found' discovery
}

# await TEST [PID]: for 30 s, or until the process has gone.
await() {
    give_up=$(($(date +%s) + 30))
    until "$1"; do
        [ "$(date +%s)" -lt "$give_up" ] && [ -d "/proc/${2:-$$}" ] || return 1
        sleep 0.2
    done
}

may_root=$root
$root true 2>/dev/null || may_root=none

if [ "$switches" = 1 ] && ! fabric_manager_runs && ! start_unit nvidia-fabricmanager; then
    # Only where systemd has no say. A container cannot see the host's Fabric Manager, and must not start another.
    if [ -z "$(unit_state nvidia-fabricmanager)" ] && [ "$may_root" != none ] && [ "$contained" = 0 ] &&
        start_daemon "$root" nv-fabricmanager && await fabric_manager_runs; then
        echo "started nv-fabricmanager" >>changes
    fi
fi

timeout -k 2 60 nvidia-smi --query-gpu=index,persistence_mode,power.max_limit --format=csv,noheader,nounits \
    ${only:+-i "$only"} >gpus 2>&1
off=$(sed -n 's/^\([0-9][0-9]*\), Disabled.*/\1/p' gpus | paste -s -d, -)
if [ -n "$off" ]; then
    echo "$off" >persistence
    if said=$(as_root 60 nvidia-smi -i "$off" -pm 1); then
        echo "turned persistence mode on for GPU $off" >>changes
    else
        echo "could not turn persistence mode on ($(last "$said"))" >>changes
    fi
fi

if ! engine_answers; then
    if start_unit nvidia-dcgm; then
        await engine_answers
    elif start_daemon "${may_root#none}" nv-hostengine -n --pid engine.pid -f engine.log; then
        if await engine_answers "$daemon"; then
            echo "started nv-hostengine" >>changes
        else
            echo "could not start nv-hostengine ($(last "$(cat nv-hostengine.log)"))" >>changes
        fi
    fi
fi
