# `count` quick commands, one after another. Nothing is written to the node's disks.
# `hung` lists the devices to leave alone. Commands that are sent again have `same_boot`.
#
# A `timeout` for each would cost more than most commands do. So they all run in this shell's process group, and the
# runner keeps their deadlines: a line from it ends the session, as the end of the connection does. If it is cut off,
# the session ends when all deadlines together, `seconds`, have passed.
[ "${same_boot:-$boot}" = "$boot" ] || exit

end_session() {
    trap '' PIPE PROF
    kill -STOP $$
    kill -TERM 0
    sleep 0.2
    mark late
    kill -KILL $$
    exec >/dev/null 2>&1 3<&-
    sleep 2
    kill -KILL 0
}

# Two signals that programs leave alone serve us: VTALRM ends what a command left running, and PROF these two watchers.
# The others are those that a command may send to its own group.
trap '' HUP INT QUIT TERM USR1 USR2 VTALRM
trap - PROF
(read -r _ <&3; end_session) &
lifeline=$!
(sleep "$seconds" >/dev/null 2>&1 3<&- && end_session) &
trap : HUP INT QUIT TERM USR1 USR2 VTALRM PROF
trap 'kill -KILL 0' EXIT

# run DEVICE SCRIPT STDIN [PROGRAM]: with a PROGRAM, the script is only plain words, and needs no shell.
run() {
    began=$now ending=done
    case $hung in *" $1 "*) ending=held ;; esac
    if [ "$ending" = held ]; then
        :
    elif [ -n "$3" ]; then
        printf %s "$3" 2>/dev/null | $shell -c "$setup$2" 3<&-
    elif [ -n "$4" ] && [ -z "$setup" ] && command -v "$4" >/dev/null; then
        $2 3<&-
    else
        $shell -c "$setup$2" 3<&-
    fi
    status=$?
    kill -VTALRM 0
    read -r now _ </proc/uptime
    case $status in 124 | 137) [ -z "$1" ] || hung="$hung$1 " ;; esac
    # After the last mark comes the next script, which the lifeline must not read.
    if [ $((count -= 1)) = 0 ]; then
        kill -PROF 0
        while kill -0 "$lifeline"; do wait "$lifeline"; done
    fi 2>/dev/null
    mark "$ending" "$status" "$began" "$now"
}
read -r now _ </proc/uptime
