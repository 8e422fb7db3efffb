# One command that keeps running, and calls `ring` whenever it has printed some news. It ends with the connection.
NODEPROOF_SCRATCH=
[ -z "$undo" ] || NODEPROOF_SCRATCH=$(mktemp -d /dev/shm/nodeproof-XXXXXX 2>/dev/null || mktemp -d) || exit
export NODEPROOF_SCRATCH
child=

leave() {
    trap '' HUP PIPE TERM
    [ -z "$child" ] || kill -KILL "-$child" 2>/dev/null
    kill "$lifeline" 2>/dev/null
    # In a shell of its own, since the runner may not wait for it.
    [ -z "$undo" ] || sh -c 'timeout -k 5 120 $1 -c "$2"; rm -rf "$NODEPROOF_SCRATCH"' sh "$shell" "$setup$undo" >/dev/null 2>&1
}
(read -r _ <&3; kill $$) >/dev/null 2>&1 &
lifeline=$!
trap leave EXIT
trap 'exit 1' HUP PIPE TERM

ring='ring() { printf "\n%s news\n" "$MARK"; printf "\n%s .\n" "$MARK" >&2; }'
timeout -k 2 "$seconds" $shell -c "$setup$ring; $script" 3<&- &
child=$!
wait "$child"
exit
