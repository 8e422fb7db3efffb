# On TERM the wrapper ends the job, undoes its changes and removes the folder.
if [ -n "$dir" ]; then
    pid=$(cat "$dir/pid" 2>/dev/null)
    # After a reboot the number may belong to someone else.
    if [ -n "$pid" ] && grep -qaF "$dir" "/proc/$pid/cmdline" 2>/dev/null; then
        tries=0
        while [ -d "$dir" ] && [ "$tries" -lt 600 ]; do
            # Again each second, as a signal is lost on a process that is only just starting.
            [ $((tries % 20)) -ne 0 ] || kill "$pid" 2>/dev/null
            tries=$((tries + 1))
            sleep 0.05
        done
    else
        rm -rf "$dir"
    fi
fi
mark end
