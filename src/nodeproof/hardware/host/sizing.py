"""How much memory and disk a load on the host may take, and where it writes."""

import shlex

from nodeproof.hardware.base import Host

_SCRIPT = r"""
work=$NODEPROOF_SCRATCH
if [ -n "$folder" ]; then
    mkdir -p "$folder" && work=$(mktemp -d "$folder/nodeproof-XXXXXX") || exit 3
    echo "$work" >"$NODEPROOF_SCRATCH/elsewhere"
fi
free=$(awk '/^MemAvailable:/ {print $2}' /proc/meminfo)
within() {
    limit=$(cat "$1" 2>/dev/null)
    case $limit in '' | *[!0-9]*) ;; *) [ $((limit / 1024)) -ge "$free" ] || free=$((limit / 1024)) ;; esac
}
# A limit may be on any group above ours, as Slurm's is on the job and not on its task.
for group in $(sed -n 's/^0:://p; s/^[0-9]*:memory:/\/memory/p' /proc/self/cgroup) /memory; do
    while [ -n "$group" ]; do
        within "/sys/fs/cgroup$group/memory.max"
        within "/sys/fs/cgroup$group/memory.limit_in_bytes"
        case $group in */*) group=${group%/*} ;; *) group= ;; esac
    done
done
within /sys/fs/cgroup/memory.max
memory=$((free / 1024 * memory_share / 100))
disk=$(($(df -Pk "$work" | awk 'NR == 2 {print $4}') / 1024 / 10))
[ "$disk" -le "$disk_most" ] || disk=$disk_most
[ "$disk" -ge 1 ] || { echo "no room on the disk that holds $work: clear it, or set stress.folder" >&2; exit 3; }
cd "$work" || exit 3
"""

UNDO = '[ ! -s "$NODEPROOF_SCRATCH/elsewhere" ] || rm -rf "$(cat "$NODEPROOF_SCRATCH/elsewhere")"'


def script(host: Host) -> str:
    """Shell code that sets `seconds`, `memory` and `disk` (in MiB), and enters the folder `work`. It needs `UNDO`."""
    stress = host.thresholds.stress
    return (
        f"seconds={stress.seconds} memory_share={stress.memory} disk_most={stress.disk} "
        f"folder={shlex.quote(stress.folder)}{_SCRIPT}"
    )


def timeout(host: Host) -> int:
    """Freeing a terabyte of memory takes a while."""
    seconds = host.thresholds.stress.seconds
    return seconds + min(max(seconds * 2, 20), 300)
