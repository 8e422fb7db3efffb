# Turns the `sh` that a link starts into a session: a shell in a process group of its own, which reads script after
# script. The runner sends none before the mark, since this shell would swallow it.
PATH=${PATH:-/usr/local/bin:/usr/bin:/bin}:/usr/local/sbin:/usr/sbin:/sbin
export PATH MARK

if [ ! -r /proc/sys/kernel/random/boot_id ] || ! command -v timeout >/dev/null || ! command -v setsid >/dev/null; then
    echo "nodeproof needs Linux with coreutils and util-linux on the node" >&2
    exit 1
fi

# bash reads $BASH_ENV before each script, and what that prints would pass for the script's output.
[ -z "$BASH_ENV" ] || export NODEPROOF_BASH_ENV="$BASH_ENV"
unset BASH_ENV

printf '\n%s ready\n' "$MARK"
printf '\n%s .\n' "$MARK" >&2
setsid sh
