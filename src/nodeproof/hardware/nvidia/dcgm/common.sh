# Shared by the load and its undo. Each change is noted in a file here before it is made.
cd "$NODEPROOF_SCRATCH" || exit 3
LC_ALL=C
export LC_ALL
root='sudo -n'
[ "$(id -u)" != 0 ] || root=

# as_root SECONDS PROGRAM...: sudo has a PATH of its own, so the program is looked up first.
as_root() (
    seconds=$1
    program=$(command -v "$2") || { echo "$2 is not installed"; exit 127; }
    shift 2
    timeout -k 2 "$seconds" $root "$program" "$@" 2>&1
)

unit_state() {
    timeout -k 1 5 systemctl is-active "$1" 2>/dev/null
}

last() {
    printf '%s\n' "$1" | grep . | tail -n 1
}
