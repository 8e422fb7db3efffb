# Quick commands, one after another. Nothing is written to the node's disks.
# `hung` lists the devices to leave alone. Commands that are sent again have `same_boot`.
[ "${same_boot:-$boot}" = "$boot" ] || exit
child=

# Each command leads a process group of its own, which is killed whole.
leave() {
    [ -z "$child" ] || kill -KILL "-$child"
    [ -z "$lifeline" ] || { kill -KILL "$lifeline" && wait "$lifeline"; }
    child='' lifeline=''
} 2>/dev/null
(read -r _ <&3; kill $$) >/dev/null 2>&1 4>&- &
lifeline=$!
trap leave EXIT
trap 'exit 1' HUP PIPE TERM

# `timeout` costs a node as much as a quick command does. Under bash, one process keeps all deadlines in its place.
# It is told a command's group and seconds, and signals this shell once they have passed.
alarm() {
    group='' seconds=''
    while :; do
        read -r ${seconds:+-t "$seconds"} next_group next_seconds
        case $? in
        0) group=$next_group seconds=$next_seconds ;;
        1) break ;;
        *) kill -USR1 $$ && seconds=0.5 || break ;;
        esac
    done
    [ -z "$group" ] || kill -KILL "-$group"
}
if [ -n "$has_bash" ] && [ -z "$alarm_is_set" ]; then
    trap 'rung=1' USR1
    eval 'exec 4> >(alarm 3<&- >/dev/null 2>&1)' && alarm_is_set=1
fi

# Sets `now` to the seconds since boot, without starting a process.
clock() {
    read -r now _ </proc/uptime
}

# under_alarm SECONDS PROGRAM...: ends as `timeout -k 2` does.
under_alarm() {
    allowed=$1
    shift
    set -m
    exec "$@" 3<&- 4>&- &
    set +m
    child=$!
    echo "$child $allowed" >&4
    # A signal may be a late one, for the command before.
    while rung=; wait "$child" 2>/dev/null; status=$?; [ -n "$rung" ] && [ "$status" -gt 128 ]; do
        clock
        [ $((10#${now/./} - 10#${began/./} + 1)) -ge $((10#${allowed/./})) ] || continue
        kill -TERM "-$child"
        for _ in {1..20}; do ! kill -0 "$child" || sleep 0.1; done
        status=124
        disown "$child"
        break
    done 2>/dev/null
    echo >&4
}

# After -k, `timeout` kills itself with its group, so it returns even if the command cannot die.
under_timeout() {
    if [ -n "$input" ]; then
        printf %s "$input" 2>/dev/null 4>&- | timeout -k 2 "$@" 3<&- 4>&- &
    else
        timeout -k 2 "$@" 3<&- 4>&- &
    fi
    child=$!
    wait "$child" 2>/dev/null
    status=$?
}

# run SECONDS DEVICE SCRIPT STDIN [PROGRAM]: with a PROGRAM, the script is only plain words, and needs no shell.
run() {
    case $hung in *" $2 "*) mark held; return ;; esac
    clock
    began=$now input=$4 under=under_timeout
    [ -z "$alarm_is_set" ] || [ -n "$input" ] || under=under_alarm
    if [ -n "$5" ] && [ -n "$has_bash" ] && [ -z "$setup" ] && type -P "$5" >/dev/null; then
        $under "$1" $3
    else
        $under "$1" $shell -c "$setup$3"
    fi
    kill -KILL "-$child" 2>/dev/null
    child=
    clock
    case $status in 124 | 137) [ -z "$2" ] || hung="$hung$2 " ;; esac
    mark done "$status" "$began" "$now"
}
