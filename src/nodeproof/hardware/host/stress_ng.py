"""stress-ng: CPU, memory, disk, fork and context-switch load, with its results verified."""

import re
import shlex
from dataclasses import dataclass

from nodeproof.hardware.base import Host, Program, Tool, completed, unreadable
from nodeproof.model.command import Command, Result
from nodeproof.model.verdict import Level

STRESSORS = ("cpu", "vm", "hdd", "fork", "switch")

_PROGRAM = Program("stress-ng", "install the stress-ng package")

# --vm-bytes is the total, which the workers share.
_SCRIPT = r"""
work=$NODEPROOF_SCRATCH
if [ -n "$folder" ]; then
    mkdir -p "$folder" && work=$(mktemp -d "$folder/nodeproof-XXXXXX") || exit 3
    echo "$work" >"$NODEPROOF_SCRATCH/elsewhere"
fi
free=$(awk '/^MemAvailable:/ {print $2}' /proc/meminfo)
group=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
for file in "$group/memory.max" /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    limit=$(cat "$file" 2>/dev/null)
    case $limit in '' | *[!0-9]*) ;; *) [ $((limit / 1024)) -ge "$free" ] || free=$((limit / 1024)) ;; esac
done
cpus=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
memory=$((free / 1024 * memory_share / 100))
disk=$(($(df -Pk "$work" | awk 'NR == 2 {print $4}') / 1024 / 10))
[ "$disk" -le "$disk_most" ] || disk=$disk_most
[ "$disk" -ge 1 ] || { echo "no room on the disk that holds $work" >&2; exit 3; }
few=$((cpus < 4 ? cpus : 4))
cd "$work" || exit 3
stress-ng --cpu "$cpus" --vm 2 --vm-bytes "${memory}M" --hdd 1 --hdd-bytes "${disk}M" --fork "$few" --switch "$few" \
    --timeout "$seconds" --verify --metrics --temp-path "$work" --yaml "$NODEPROOF_SCRATCH/metrics.yaml"
status=$?
cat "$NODEPROOF_SCRATCH/metrics.yaml" 2>/dev/null
exit $status
"""
_UNDO = '[ ! -s "$NODEPROOF_SCRATCH/elsewhere" ] || rm -rf "$(cat "$NODEPROOF_SCRATCH/elsewhere")"'

_FAILURE = re.compile(r"^stress-ng: (?:fail|error):.*$", re.MULTILINE)
# How the stressors' --verify code words a wrong result. Any other failure may be the operating system's doing.
_WRONG_RESULT = re.compile(r"[ -]cpu: (?!.*errno)|detected \d+ (?:memory|bit) error|incorrect data found")


@dataclass(frozen=True)
class Stressor:
    operations: float
    per_second: float
    seconds: float


@dataclass(frozen=True)
class StressRun:
    exit_code: int
    stressors: dict[str, Stressor]
    wrong_results: list[str]
    """Lines in which a stressor says that it computed or read back the wrong thing."""
    errors: list[str]
    """Its other failures, and warnings that it could not do its work."""


def _command(host: Host) -> Command:
    stress = host.thresholds.stress
    settings = (
        f"seconds={stress.seconds} memory_share={stress.memory} disk_most={stress.disk} "
        f"folder={shlex.quote(stress.folder)}"
    )
    return Command(
        script=_PROGRAM.require(host) + settings + _SCRIPT,
        undo=_UNDO,
        by_hand=f"stress-ng --cpu 0 --vm 2 --vm-bytes {stress.memory}% --hdd 1 --verify --timeout {stress.seconds}",
        seconds=stress.seconds + 5,
        # Freeing a terabyte of memory takes a while.
        timeout=stress.seconds + min(max(stress.seconds * 2, 20), 300),
        needs=(_PROGRAM.need(host),),
    )


def parse(result: Result) -> StressRun:
    completed(result)
    text = f"{result.stdout}\n{result.stderr}"
    stressors = {}
    for block in re.split(r"^\s*- stressor: ", result.stdout, flags=re.MULTILINE)[1:]:
        values = {
            name: float(value)
            for name, value in re.findall(r"^ +([\w-]+): (\d+\.?\d*(?:e[+-]?\d\d?)?)$", block, re.MULTILINE)
        }
        if "bogo-ops" in values and "wall-clock-time" in values:
            rate = values.get("bogo-ops-per-second-real-time", 0)
            stressors[block.partition("\n")[0].strip()] = Stressor(values["bogo-ops"], rate, values["wall-clock-time"])
    # It logs as an "error" things that do not matter, such as not finding the size of a cache.
    failures = [line for line in _FAILURE.findall(text) if result.exit_code or line.startswith("stress-ng: fail")]
    if not (stressors or failures):
        raise unreadable("stress-ng", result)
    wrong = [line for line in failures if line.startswith("stress-ng: fail") and _WRONG_RESULT.search(line)]
    starved = re.findall(r"^stress-ng: .*(?:skipping stressor|No space left|gave up trying).*$", text, re.MULTILINE)
    return StressRun(result.exit_code, stressors, wrong, [line for line in failures if line not in wrong] + starved)


STRESS = Tool("stress-ng", _command, parse, when="load", level=Level.BASIC, on_accelerators=False)
