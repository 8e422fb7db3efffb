"""Reads this boot's kernel log. The modules beside this one find each driver's messages in it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import timezone

from nodeproof.hardware.base import Host, Tool, completed, sections
from nodeproof.hardware.kernel.entries import Entries
from nodeproof.hardware.kernel.keywords import KEYWORDS, Subject
from nodeproof.hardware.kernel.lines import Entry
from nodeproof.hardware.kernel.scan import Scan, is_boot, recognise
from nodeproof.model.command import Command, Need, Result
from nodeproof.model.errors import Untested
from nodeproof.model.text import duration, last_line
from nodeproof.thresholds.schema import Thresholds

__all__ = ["KERNEL_LOG", "KEYWORDS", "PREVIOUS_BOOT", "KernelLog", "parse", "recognise", "scanned"]

_CLOCK_SLACK = 600
"""Seconds by which the clock of whoever acknowledges may be ahead of the node's."""

_FIX = "run as root, allow `sudo -n dmesg`, or join the adm group to read the journal"
_JOURNAL = "journalctl -k -q --no-pager -o short-monotonic"

# The ring buffer comes first, since the journal drops lines in a flood. The journal supplies what the ring has lost.
# /dev/kmsg keeps a message of several lines in one record; dmesg is what sudo rules usually allow.
# Besides the first and last lines, only those with a keyword leave the node: the newest 1,000 of each message.
_SCRIPT = rf"""
export LC_ALL=C
keep() {{ awk -v wanted='{"|".join(KEYWORDS)}' -v before="$1" '
    before != "" && /^\[/ {{ split(substr($0, 2), stamp, "]"); if (stamp[1] + 0 >= before + 0) exit }}
    NR == 1 || $0 ~ wanted {{
        kind = substr($0, index($0, "]") + 1)
        gsub(/(pid|sector|block|tag)[= ][0-9]+|0x[0-9a-fA-F]+|[ =#][0-9][0-9][0-9]+( |$)/, "", kind)
        slot = kind SUBSEP (seen[kind]++ % 1000)
        if (slot in held) delete kept[held[slot]]
        kept[held[slot] = ++count] = $0
        shown = NR
    }}
    {{ last = $0; at = NR }}
    END {{ for (n = 1; n <= count; n++) if (n in kept) print kept[n]; if (at != shown) print last }}'; }}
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
    entries: Entries
    """The last boot's, in order; only those that hold a keyword."""
    whole: bool
    """It reaches back to the boot."""
    first: Entry
    last: Entry
    uptime: float | None = None
    """When it was read. Unknown for a saved file, like `epoch`."""
    epoch: float | None = None
    earlier_boots: int = 0
    """How many boots of a saved file were left out."""
    _after: dict[float, Entries] = field(default_factory=dict, init=False, repr=False, compare=False)

    def messages(self, subject: Subject) -> Iterator[Entry]:
        """The entries on a subject, without what other programs quote in a syslog, unless that is all there is."""
        entries = self.entries.about(subject)
        return (entry for entry in entries if entry.sender == "kernel") if self.entries.from_kernel else entries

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

    def ago(self, entry: Entry) -> str:
        """Its age in words. Empty if that is unknown, or if it ends a saved file."""
        age = self.age(entry)
        if self.uptime is not None:
            return "" if age is None else f"{duration(age)} ago"
        return f"{duration(age)} before the log ends" if age and age >= 1 else ""

    def unacknowledged(self, thresholds: Thresholds) -> "KernelLog":
        """Without the entries up to `kernel.acknowledged`. One whose date cannot be known stays."""
        moment = thresholds.kernel.acknowledged
        if moment is None:
            return self
        until = (moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)).timestamp()
        if self.epoch is not None and until > self.epoch + _CLOCK_SLACK:
            raise Untested(f"kernel.acknowledged is {moment}, which is in the node's future: correct it or its zone")
        if until not in self._after:
            self._after[until] = Entries(self._later_than(until))
        return replace(self, entries=self._after[until])

    def _later_than(self, until: float) -> Iterator[Entry]:
        date = None
        for entry in self.entries:
            # The further lines of one message are indented, and have no time of their own.
            if entry.prefixed or not entry.line.startswith(" "):
                date = self.date(entry)
            if date is None or date > until:
                yield entry

    def since(self, earlier: "KernelLog") -> "KernelLog":
        """Only what an earlier reading of the same node did not hold."""
        seen = {(entry.uptime, entry.text) for entry in earlier.entries}
        return replace(self, entries=Entries(e for e in self.entries if (e.uptime, e.text) not in seen))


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
    scan = Scan()
    scan.feed(text)
    log = scanned(scan)
    if log is None:
        raise Untested(f"the kernel log could not be read ({last_line(result.stderr) or 'it is empty'}): {_FIX}")
    return replace(log, uptime=uptime, epoch=epoch)


def scanned(scan: Scan) -> KernelLog | None:
    """The log, once all of it has been fed to the scan. None if it has no line of the kernel's."""
    boot = scan.last_boot()
    if boot is None:
        return None
    whole = is_boot(boot.first) or (boot.first.uptime is not None and boot.first.uptime < 1)
    return KernelLog(boot.entries, whole, boot.first, boot.last, earlier_boots=boot.earlier)


KERNEL_LOG = Tool("kernel-log", _command, parse, recognise=recognise)


def _last_words(result: Result) -> list[str]:
    return [line for line in completed(result).stdout.splitlines() if line.strip()]


_PREVIOUS = f"{_JOURNAL} -b -1 -n 40 2>/dev/null | grep . || sudo -n {_JOURNAL} -b -1 -n 40 2>/dev/null; true"

PREVIOUS_BOOT = Tool("previous-boot-log", lambda _: Command(script=_PREVIOUS), _last_words)
"""The last lines that the kernel logged before this boot. Empty if the journal is not kept."""
