"""Reads this boot's kernel log. The modules beside this one find each driver's messages in it."""

import re
from dataclasses import dataclass, replace

from nodeproof.model.command import Command, Need, Result
from nodeproof.model.errors import Untested
from nodeproof.model.text import last_line
from nodeproof.tools.base import Host, Tool, completed, sections
from nodeproof.tools.kernel.lines import Entry, parse_line

# Only lines that hold one of these leave the node, besides the log's first and last.
KEYWORDS = (
    *("Linux version", "NVRM", "Xid", "nvswitch", "mlx5", "mlx4", "infiniband", "efa ", "ena ", " carrier"),
    *(
        "neuron",
        "NEURON",
        "mce:",
        "MCE",
        "Machine [Cc]heck",
        "Hardware Error",
        "EDAC",
        "Memory failure",
        "AER",
    ),
    *(
        "PCIe Bus Error",
        "pciehp",
        "DPC",
        "nvme",
        "I/O error",
        "-fs ",
        "XFS",
        "BTRFS",
        "read-only",
        "Kernel panic",
    ),
    *("LOCKUP", "lockup", "critical temperature"),
)
_WANTED = re.compile("|".join(KEYWORDS))
_BOOT = re.compile(r"Linux version \d")
_JOURNAL_BOOT = re.compile(r"-- (?:Boot [0-9a-f]{32}|Reboot) --")

_FIX = "run as root, allow `sudo -n dmesg`, or join the adm group to read the journal"
_JOURNAL = "journalctl -k -q --no-pager -o short-monotonic"

# The ring buffer comes first, since the journal drops lines in a flood. The journal supplies what the ring has lost.
# /dev/kmsg keeps a message of several lines in one record; dmesg is what sudo rules usually allow.
_SCRIPT = rf"""
export LC_ALL=C
keep() {{ awk -v wanted='{"|".join(KEYWORDS)}' -v before="$1" '
    before != "" {{ split(substr($0, 2), stamp, "]"); if (stamp[1] + 0 >= before + 0) exit }}
    NR == 1 || $0 ~ wanted {{ print; shown = NR }}
    {{ last = $0; at = NR }}
    END {{ if (at != shown) print last }}'; }}
kmsg() {{ dd if=/dev/kmsg iflag=nonblock bs=16k 2>&1 | awk -F, '
    /^dd: .*Broken pipe/ {{ print "overrun" }}
    /^[0-9]+,[0-9]+,[0-9]+,/ {{ printf "[%12.6f] %s\n", $3 / 1e6, substr($0, index($0, ";") + 1) }}'; }}
journal() {{
    lines=$({_JOURNAL} -b 0 2>/dev/null | keep "$1")
    [ -n "$lines" ] || lines=$(sudo -n {_JOURNAL} -b 0 2>/dev/null | keep "$1")
    [ -z "$lines" ] || printf '%s\n' "$lines"
}}
echo '== clock'
echo "$(cut -d' ' -f1 /proc/uptime) $(date +%s)"
ring=$(kmsg | keep '')
case $ring in '' | *overrun) ring=$({{ dmesg || sudo -n dmesg 2>/dev/null; }} | keep '') ;; esac
first=$(printf '%s\n' "$ring" | sed -n '1s/^\[ *\([0-9.]*\)\].*/\1/p')
echo '== log'
case $first in 0.*) ;; '') [ -n "$ring" ] || journal '' ;; *) journal "$first" ;; esac
[ -z "$ring" ] || printf '%s\n' "$ring"
"""
_READABLE = f"(: </dev/kmsg) || dmesg || sudo -n dmesg || {_JOURNAL} -n 1 | grep . || sudo -n {_JOURNAL} -n 1 | grep ."


@dataclass(frozen=True)
class KernelLog:
    entries: list[Entry]
    """The last boot's, in order; only those that hold a keyword."""
    whole: bool
    """It reaches back to the boot."""
    first: Entry
    last: Entry
    uptime: float | None = None
    """When it was read. Unknown for a saved file, like `epoch`."""
    epoch: float | None = None

    def age(self, entry: Entry) -> float | None:
        """Seconds from the entry to the reading, or to the end of a saved file."""
        if self.uptime is not None and entry.uptime is not None:
            return max(0.0, self.uptime - entry.uptime)
        return None if entry.time is None or self.last.time is None else max(0.0, self.last.time - entry.time)

    def date(self, entry: Entry) -> float | None:
        """The entry's time in seconds since 1970, if it can be known."""
        if self.epoch is not None and self.uptime is not None and entry.uptime is not None:
            return self.epoch - self.uptime + entry.uptime
        return entry.epoch if entry.dated else None

    def since(self, earlier: "KernelLog") -> "KernelLog":
        """Only what an earlier reading of the same node did not hold."""
        seen = {(entry.uptime, entry.text) for entry in earlier.entries}
        return replace(self, entries=[entry for entry in self.entries if (entry.uptime, entry.text) not in seen])


def _command(host: Host) -> Command:
    return Command(
        script=_SCRIPT, by_hand="sudo dmesg -T", needs=(Need("the right to read the kernel log", _READABLE, _FIX),)
    )


def parse(result: Result) -> KernelLog:
    text, uptime, epoch = completed(result).stdout, None, None
    if clock := re.match(r"== clock\n(\d+\.?\d*) (\d+)\n== log\n", text):
        text, uptime, epoch = text[clock.end() :], float(clock[1]), float(clock[2])
    elif text.startswith("== clock\n"):
        text = sections(text).get("log", "")
    lines = [line for line in text.split("\n") if line.strip()]
    first = next((entry for entry in map(parse_line, lines) if entry.prefixed or _WANTED.search(entry.text)), None)
    if first is None:
        raise Untested(f"the kernel log could not be read ({last_line(result.stderr) or 'it is empty'}): {_FIX}")
    last = next((entry for entry in map(parse_line, reversed(lines)) if entry.prefixed), first)
    entries: list[Entry] = []
    for line in lines:
        if _JOURNAL_BOOT.match(line):
            entries = []
        elif _WANTED.search(line):
            entry = parse_line(line)
            if _BOOT.match(entry.text):
                entries, first = [], entry
            entries.append(entry)
    whole = bool(_BOOT.match(first.text)) or (first.uptime is not None and first.uptime < 1)
    return KernelLog(entries, whole, first, last, uptime, epoch)


def recognise(text: str) -> bool:
    lines = [line for line in text[:1_000_000].split("\n")[:2000] if line.strip()]
    entries = [parse_line(line) for line in lines]
    from_kernel = sum(entry.prefixed and entry.sender == "kernel" for entry in entries)
    return from_kernel * 2 >= len(lines) > 0 or bool(
        re.search(r"NVRM: |SXid \(|mlx5_core |NEURON_HW_ERR=|\bkernel: |(?:Lost|Gained) carrier", text)
    )


KERNEL_LOG = Tool("kernel-log", _command, parse, recognise=recognise)


def _last_words(result: Result) -> list[str]:
    return [line for line in completed(result).stdout.splitlines() if line.strip()]


_PREVIOUS = f"{_JOURNAL} -b -1 -n 40 2>/dev/null | grep . || sudo -n {_JOURNAL} -b -1 -n 40 2>/dev/null; true"

PREVIOUS_BOOT = Tool("previous-boot-log", lambda _: Command(script=_PREVIOUS), _last_words)
"""The last lines that the kernel logged before this boot. Empty if the journal is not kept."""
