"""Finds the few lines that matter in a kernel log of any size, and the boot that they belong to."""

import re
from collections.abc import Iterator
from itertools import pairwise

from nodeproof.tools.kernel.lines import Entry, parse_line

# Plain text, which also has no special meaning to awk. Only lines that hold one of these are parsed.
KEYWORDS = (
    *("Linux version", "NVRM", "Xid"),
    *("mlx5", "mlx4", "infiniband", "ipoib", "efa ", "efa:", "ena ", " carrier", "euron", "NEURON"),
    *("mce:", "MCE", "Hardware Error", "EDAC", "Memory failure", "AER", "PCIe Bus Error", "DPC:", "aer_"),
    *("nvme", "error, dev", "I/O error", "Disk failure", "-fs ", "XFS", "BTRFS"),
    *("Kernel panic", "LOCKUP", "lockup", "detected stall"),
)

# Words that only a kernel log has, for text whose lines have lost their times.
_MARKS = (
    *("NVRM: ", "SXid (", "mlx5_core 0", "infiniband mlx5_", "efa 0000:", "ena 0000:", "NEURON_HW_ERR=", "neuron:n"),
    *("[Hardware Error]: ", "EDAC MC", "PCIe Bus Error: ", ": AER: ", "nvme nvme", " error, dev ", "EXT4-fs ", "XFS ("),
    *("Command line: BOOT_IMAGE=", ": Lost carrier", ": Gained carrier"),
)
_SYSLOG_KERNEL = re.compile(r" kernel: ")
_BOOT = re.compile(r"Linux version \d")
_JOURNAL_BOOT = re.compile(r"-- (?:Boot [0-9a-f]{32}|Reboot) --")
_MICROSECONDS = re.compile(r"\d[.,]\d{6}|\d,[-c+][,;]|\d\d:\d\d")
_LONGEST = 2000
"""Characters kept on each side of a keyword. The kernel's own records are shorter."""
_SAMPLE = 200_000


def recognise(text: str) -> bool:
    lines = [line for line in text[:_SAMPLE].split("\n")[:500] if line.strip()]
    if sum(_is_kernels(line[:_LONGEST]) for line in lines) * 2 >= len(lines) > 0:
        return True
    if any(mark in text for mark in _MARKS):
        return True
    hits = zip(range(100), _SYSLOG_KERNEL.finditer(text), strict=False)
    return any(_is_kernels(text[slice(*_line_at(text, hit.start()))]) for _, hit in hits)


def _is_kernels(line: str) -> bool:
    """Other programs also put seconds in brackets, but not to the microsecond."""
    entry = parse_line(line)
    return entry.prefixed and entry.sender == "kernel" and bool(_MICROSECONDS.search(line[:60]))


def _line_at(text: str, position: int) -> tuple[int, int]:
    earliest, latest = max(0, position - _LONGEST), position + _LONGEST
    end = text.find("\n", position, latest)
    return text.rfind("\n", earliest, position) + 1 or earliest, latest if end < 0 else end


def _wanted(text: str) -> Iterator[str]:
    """Searching the whole text for each word is many times faster than matching a pattern on each line."""
    ends: dict[int, int] = {}
    for word in (*KEYWORDS, "-- Boot ", "-- Reboot "):
        position = text.find(word)
        while position >= 0:
            start, end = _line_at(text, position)
            ends[start] = max(end, ends.get(start, 0))
            position = text.find(word, end)
    return (text[start : ends[start]] for start in sorted(ends))


def _stamped(lines: list[str]) -> list[Entry]:
    return [entry for line in lines if (entry := parse_line(line[:_LONGEST])).prefixed]


def is_boot(entry: Entry) -> bool:
    return entry.sender == "kernel" and bool(_BOOT.match(entry.text))


def _restarted(before: Entry, entry: Entry) -> bool:
    """Syslog has two clocks. If the date goes on and the uptime falls back, there was a boot between."""
    if before.uptime is None or before.epoch is None or entry.uptime is None or entry.epoch is None:
        return False
    return entry.epoch > before.epoch + 10 and entry.uptime < before.uptime - 10


def last_boot(text: str) -> tuple[list[Entry], Entry, Entry, int] | None:
    """The last boot's entries that hold a keyword, its first and last lines, and how many boots came before."""
    head = _stamped(text[:_SAMPLE].split("\n")[:300])
    tail = _stamped(text[-_SAMPLE:].split("\n")[-300:])
    found = [parse_line(line) for line in _wanted(text)]
    ends = [*(head or found)[:1], *(tail or found or head)[-1:]]
    if not ends:
        return None
    steps = [b - a for a, b in pairwise(entry.time for entry in head if entry.time is not None)]
    if sum(step < 0 for step in steps) > 1 + 2 * sum(step > 0 for step in steps):  # journalctl --reverse
        found.reverse()
        ends.reverse()
    first: Entry | None = ends[0]
    entries: list[Entry] = []
    boots, timed = 0, ends[0]
    for entry in found:
        marker = _JOURNAL_BOOT.match(entry.line)
        if marker or is_boot(entry) or _restarted(timed, entry):
            boots += bool(entries)
            entries, first = [], None
        if not marker:
            entries.append(entry)
            first = first or entry
            timed = entry if entry.uptime is not None else timed
    return entries, first or ends[-1], ends[-1], boots
