# Quick commands, one after another. Nothing is written to the node's disks.
# `hung` lists the devices to leave alone. Commands that are sent again have `same_boot`.
[ "${same_boot:-$boot}" = "$boot" ] || exit
child=

# `timeout` leads a process group of its own, which is killed whole.
leave() {
    [ -z "$child" ] || kill -KILL "-$child" 2>/dev/null
    kill "$lifeline" 2>/dev/null
}
(read -r _ <&3; kill $$) >/dev/null 2>&1 &
lifeline=$!
trap leave EXIT
trap 'exit 1' HUP PIPE TERM

# run SECONDS DEVICE SCRIPT STDIN [PROGRAM]: with a PROGRAM, the script is only plain words, and needs no shell.
run() {
    case $hung in *" $2 "*) mark held; return ;; esac
    clock
    began=$now
    # After -k, `timeout` kills itself with its group, so it returns even if the command cannot die.
    if [ -n "$4" ]; then
        printf %s "$4" 2>/dev/null | timeout -k 2 "$1" $shell -c "$setup$3" 3<&- &
    elif [ -n "$5" ] && [ -z "$setup" ] && command -v "$5" >/dev/null; then
        timeout -k 2 "$1" $3 3<&- &
    else
        timeout -k 2 "$1" $shell -c "$setup$3" 3<&- &
    fi
    child=$!
    wait "$child" 2>/dev/null
    status=$?
    kill -KILL "-$child" 2>/dev/null
    child=
    clock
    case $status in 124 | 137) [ -z "$2" ] || hung="$hung$2 " ;; esac
    mark done "$status" "$began" "$now"
}
