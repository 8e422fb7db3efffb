# Puts back what the load noted. It has two minutes, so an engine that hangs is asked only once.
hung=''
ask() {
    [ -z "$hung" ] || return 1
    timeout -k 1 20 dcgmi "$@" >answer 2>&1
    case $? in 0) ;; 124 | 137) hung=1; return 1 ;; *) return 1 ;; esac
}

# An engine that was started for the load takes its groups and policies with it.
left_in_engine() {
    grep -qE '^started (nvidia-dcgm|nv-hostengine)' changes || echo "not restored: DCGM's $1"
}

# The diagnostic runs inside the engine and outlives dcgmi. This variable is dcgmi's own way to stop it.
if [ -e diagnosing ]; then
    DCGMI_STOP_DIAG_HOSTNAME=localhost
    export DCGMI_STOP_DIAG_HOSTNAME
    ask diag
    unset DCGMI_STOP_DIAG_HOSTNAME
fi

# A policy that someone has set since is theirs.
if [ -s policy-group ]; then
    group=$(cat policy-group)
    if ! ask policy -g "$group" --get -v; then
        left_in_engine policy
    elif [ ! -e policy-set ] || [ "$(cat answer)" = "$(cat policy-set)" ]; then
        ask policy -g "$group" --clear || left_in_engine policy
    fi
fi

for group in $(sed -n 's/.*with a group ID of \([0-9][0-9]*\).*/\1/p' groups 2>/dev/null); do
    ask group -d "$group" || left_in_engine "group $group"
done

stop_unit() {
    before=$(sed -n "s/^$1 //p" units 2>/dev/null)
    [ -n "$before" ] || return 0
    as_root 20 systemctl stop "$1" >/dev/null
    case $(unit_state "$1") in
    failed) [ "$before" = failed ] || as_root 5 systemctl reset-failed "$1" >/dev/null ;;
    active | activating) echo "not restored: $1 still runs" ;;
    esac
}

daemons() {
    timeout -k 1 5 $as grep -lazxF "NODEPROOF_DAEMON=$NODEPROOF_SCRATCH" /proc/[0-9]*/environ 2>/dev/null | cut -d/ -f3
}

stop_unit nvidia-dcgm

if [ -e daemons-user ]; then
    as=$(cat daemons-user)
    for signal in TERM KILL; do
        left=$(daemons)
        [ -z "$left" ] || $as sh -c "kill -$signal \"\$@\"" sh $left 2>/dev/null
        give_up=$(($(date +%s) + 8))
        while [ -n "$(daemons)" ] && [ "$(date +%s)" -lt "$give_up" ]; do sleep 0.2; done
    done
    [ -z "$(daemons)" ] || echo "not restored: a daemon that was started still runs"
    $as rm -rf daemons
fi

if [ -s persistence ] && ! as_root 20 nvidia-smi -i "$(cat persistence)" -pm 0 >/dev/null; then
    grep -q '^could not turn persistence' changes || echo "not restored: persistence mode of GPU $(cat persistence)"
fi

stop_unit nvidia-fabricmanager
