# Runs the runner's scripts, one after another. Each comes as a line with its size, and then its text.
unset NODEPROOF_SHELL

mark() {
    printf '\n%s %s\n' "$MARK" "$*"
    printf '\n%s .\n' "$MARK" >&2
}

# Code that is given to $shell starts with $setup, which reads the user's $BASH_ENV in silence.
setup='' has_bash=''
if [ "$shell" != sh ]; then
    has_bash=1
    setup=${NODEPROOF_BASH_ENV:+'eval ". \"$NODEPROOF_BASH_ENV\"" </dev/null >/dev/null 2>&1; '}
fi

while mark ready && read -r ${has_bash:+-t 60} size <&3 && [ -n "$size" ]; do
    code=$(exec head -c "$size" <&3) && read -r boot </proc/sys/kernel/random/boot_id || exit
    mark hello "$boot"
    eval "$code"
done
