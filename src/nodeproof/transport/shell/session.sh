# The start of every script. The runner's side of the connection is on descriptor 3.
mark() {
    printf '\n%s %s\n' "$MARK" "$*"
    printf '\n%s .\n' "$MARK" >&2
}

hash -r
# Code that is given to $shell starts with $setup, which reads the user's $BASH_ENV in silence.
shell='sh' setup=''
if command -v bash >/dev/null; then
    shell='bash --norc' # Under sshd, bash would read .bashrc again.
    setup=${NODEPROOF_BASH_ENV:+'eval ". \"$NODEPROOF_BASH_ENV\"" </dev/null >/dev/null 2>&1; '}
fi

read -r boot </proc/sys/kernel/random/boot_id || exit
mark hello "$boot"
