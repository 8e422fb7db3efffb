# Turns the `sh` that a link starts into a session: $NODEPROOF_SHELL, under bash where the node has it. Standard input
# moves to descriptor 3, where its end means that the runner has gone.
exec 3<&0 </dev/null
PATH=${PATH:-/usr/local/bin:/usr/bin:/bin}:/usr/local/sbin:/usr/sbin:/sbin
export PATH MARK NODEPROOF_SHELL

if [ ! -r /proc/sys/kernel/random/boot_id ] || ! command -v timeout >/dev/null; then
    echo "nodeproof needs Linux with coreutils on the node" >&2
    exit 1
fi

# bash reads $BASH_ENV before each script, and what that prints would pass for the script's output.
[ -z "$BASH_ENV" ] || export NODEPROOF_BASH_ENV="$BASH_ENV"
unset BASH_ENV

# Under sshd, bash would read .bashrc again without --norc.
! command -v bash >/dev/null || exec bash --norc -c 'shell="bash --norc"; eval "$NODEPROOF_SHELL"'
shell='sh'
eval "$NODEPROOF_SHELL"
