# Starts the job unless it has been started, waits for it, and prints its result.
refuse() {
    [ -z "$dir" ] || rm -rf "$dir"
    echo "$1"
    mark end not-run 0 0 0 "$boot"
    exit
}

# A reboot leaves the folder of the job that it cut short with no wrapper to remove it.
sweep() {
    find $places -maxdepth 1 -type d -name 'nodeproof-job-*' -user "$(id -u)" -mmin +1500 2>/dev/null |
        while read -r old; do flock -n "$old/running" rm -rf "$old"; done
}

create() {
    mkdir -m 700 "$1" || return
    if printf %s "$wrapper" >"$1/wrapper" && printf %s "$script" >"$1/script" && printf %s "$stdin" >"$1/stdin" &&
        printf %s "$guard" >"$1/guard" && printf %s "$undo" >"$1/undo" && echo "$boot" >"$1/boot" &&
        : >"$1/running" && mkdir "$1/scratch" && mkfifo "$1/stdout.pipe" "$1/stderr.pipe"; then
        dir=$1
    else
        rm -rf "$1"
        return 1
    fi
}

# A job from before a reboot says nothing of the node as it is now.
if [ -n "$dir" ] && [ "$may_start" = 1 ] && [ "$(cat "$dir/boot")" != "$boot" ]; then
    rm -rf "$dir"
    dir=
fi

if [ -z "$dir" ]; then
    [ "$may_start" = 1 ] || { mark end vanished 0 0 0 "$boot"; exit; }
    command -v flock >/dev/null && command -v setsid >/dev/null || refuse "flock and setsid are missing: install util-linux"
    sweep
    for place in $places; do create "$place/$job" 2>/dev/null && break; done
    [ -n "$dir" ] || refuse "no room for a job folder in any of: $places"
    # The wrapper inherits this lock, and holds it for as long as the job runs.
    (flock 8 && exec setsid sh "$dir/wrapper" "$dir" "$run" "$seconds" "$limit" "$shell" &) 8<"$dir/running" >/dev/null 2>&1 3<&-
    until [ -e "$dir/pid" ] || [ $((tries = ${tries:-0} + 1)) -gt 600 ]; do sleep 0.05; done
fi

mark started
until flock -s -w 5 "$dir/running" true 2>/dev/null || [ ! -d "$dir" ]; do mark running; done
if [ -s "$dir/state" ]; then state=$(cat "$dir/state"); else state='vanished 0 0 0'; fi
case $state in
busy*) cat "$dir/busy" ;;
*) cat "$dir/stdout" 2>/dev/null; cat "$dir/stderr" >&2 2>/dev/null ;;
esac
mark end "$state" "$(cat "$dir/boot")"
