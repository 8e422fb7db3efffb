# The start of every script. Standard input moves to descriptor 3, where its end means that the runner has gone.
exec 3<&0 </dev/null
PATH=${PATH:-/usr/local/bin:/usr/bin:/bin}:/usr/local/sbin:/usr/sbin:/sbin
export PATH

mark() {
    printf '\n%s %s\n' "$MARK" "$*"
    printf '\n%s .\n' "$MARK" >&2
}

# Sets `now` to the seconds since boot, without starting a process.
clock() {
    read -r now _ </proc/uptime
}

# Under sshd, bash would read .bashrc again without --norc.
if command -v bash >/dev/null; then shell='bash --norc'; else shell='sh'; fi

# bash reads $BASH_ENV before each script, and what that prints would pass for the script's output. So code that is
# given to $shell starts with $setup, which reads it in silence.
setup=
if [ -n "$BASH_ENV" ] && [ "$shell" != sh ]; then
    export NODEPROOF_BASH_ENV="$BASH_ENV"
    setup='eval ". \"$NODEPROOF_BASH_ENV\"" </dev/null >/dev/null 2>&1; '
fi
unset BASH_ENV

if ! read -r boot </proc/sys/kernel/random/boot_id || ! command -v timeout >/dev/null; then
    echo "nodeproof needs Linux with coreutils on the node" >&2
    exit 1
fi
mark hello "$boot"
