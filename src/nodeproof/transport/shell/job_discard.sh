# On TERM the wrapper ends the job, undoes its changes and removes the folder.
if [ -n "$dir" ]; then
    pid=$(cat "$dir/pid" 2>/dev/null)
    # After a reboot the number may belong to someone else.
    if [ -n "$pid" ] && grep -qaF "$dir" "/proc/$pid/cmdline" 2>/dev/null; then
        kill "$pid"
        tries=0
        while [ -d "$dir" ] && [ $((tries += 1)) -le 600 ]; do sleep 0.05; done
    else
        rm -rf "$dir"
    fi
fi
mark end
