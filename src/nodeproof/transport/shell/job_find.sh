# Sets `dir` to the folder of the job named $job, if it has one. /var/tmp comes first as it outlives a reboot.
places='/var/tmp /tmp /dev/shm'

refuse() {
    echo "$2"
    mark end "$1" 0 0 0 "$boot"
    exit
}

locate() {
    dir=
    for place in $places; do
        if [ -d "$place/$job" ] && [ -O "$place/$job" ] && [ ! -L "$place/$job" ]; then dir=$place/$job; fi
    done
}

# A hung mount would hold this shell for ever, so a child tries each place first. A job may be keeping the disk busy.
[ "$may_start" = 1 ] && slowest=8 || slowest=30
answers() {
    timeout -s KILL "$slowest" test "$@" >/dev/null 3<&-
    [ $? != 137 ]
} 2>/dev/null
set -- ''
for place in $places; do set -- "$@" -o -e "$place/$job"; done
if ! answers "$@"; then
    slowest=2
    for place in $places; do
        answers -e "$place/$job" || refuse hung "$place does not answer: mend or unmount what is mounted there"
    done
fi
locate
