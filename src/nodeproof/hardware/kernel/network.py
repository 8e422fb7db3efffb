"""The messages of the network drivers: mlx5, mlx4, efa and ena."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from nodeproof.hardware.kernel import keywords
from nodeproof.hardware.kernel.events import Trail, make_room
from nodeproof.hardware.kernel.lines import Entry
from nodeproof.hardware.kernel.log import KernelLog
from nodeproof.model.verdict import Verdict

_PCI = r"[0-9a-f]{4,5}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"
_MELLANOX = re.compile(
    rf"mlx[45]_core:? (?:probe of )?(?P<pci>{_PCI})|infiniband:? (?P<name>mlx[45]_\w+|\w+(?=: (?:mlx5_|dump_cqe)))"
)
_EFA = re.compile(rf"\b(?:efa:? (?:probe of )?(?P<pci>{_PCI})|infiniband (?P<name>(?:rdmap|efa_)\w+))")
_ENA = re.compile(rf"\bena (?P<pci>{_PCI})(?P<name>)")


class Kind(NamedTuple):
    name: str
    pattern: str
    verdict: Verdict
    meaning: str


# A line belongs to the first kind that matches it. The fatal ones are those of NVSentinel's NIC monitor design.
_MELLANOX_KINDS = (
    Kind("health", "health compromised", Verdict.REBOOT, "the card's firmware stopped answering"),
    Kind("timeout", "Will cause a leak of a command resource", Verdict.REBOOT, "a firmware command timed out"),
    Kind(
        "fatal",
        r"unrecoverable hardware error|Fatal error (?:\d+ )?detected|PCI slot (?:\d+ )?is unavailable"
        r"|health recovery (?:failed|flow aborted)|Internal error detected|mlx5_pci_err_detected",
        Verdict.REBOOT,
        "the card reported a fatal error",
    ),
    Kind("probe", r"probe .*failed with error|mlx5_(?:init|load)_one failed", Verdict.MONITOR, "it failed to start"),
    Kind("heat", r"High [Tt]emperature", Verdict.MONITOR, "the card or its transceiver is too hot"),
    Kind("firmware", r"Health issue observed|\bsynd 0x\w+: ", Verdict.MONITOR, "the firmware reported a health issue"),
    Kind("cable", "Cable error", Verdict.MONITOR, "the cable or its transceiver reported an error"),
    Kind("stall", "TX timeout detected", Verdict.MONITOR, "a transmit queue stalled"),
    Kind("cqe", r"mlx5_handle_error_cqe|[Ee]rror cqe on", Verdict.MONITOR, "a request failed, often by a job's bug"),
    Kind("dump", "dump error cqe", Verdict.MONITOR, "the driver dumped a failed request, often a job's bug"),
    Kind("power", "insufficient power on the PCIe slot", Verdict.HEALTHY, "good nodes log this at boot"),
    Kind("register", r"ACCESS_REG\(0x805\).* failed", Verdict.HEALTHY, "a monitor read a restricted function"),
)
_EFA_KINDS = (
    Kind(
        "timeout",
        r"didn't send any completion for admin cmd|Wait for completion \(polling\) timeout"
        r"|didn't receive any MSI-X interrupt|Reading register timed out|Reset indication didn't turn",
        Verdict.REBOOT,
        "the device did not answer a command",
    ),
    Kind("closed", "Admin queue is closed", Verdict.REBOOT, "the driver has given the device up"),
    Kind("probe", r"probe .*failed with error|Device isn't ready", Verdict.MONITOR, "it failed to start"),
    Kind("refused", r"Failed to (?:process|submit) command", Verdict.HEALTHY, "a job can cause this"),
    Kind("registered", "IB device registered", Verdict.HEALTHY, "it started"),
)
_ENA_KINDS = (
    Kind("dead", "Reset attempt failed", Verdict.REBOOT, "the Ethernet card could not be reset"),
    Kind("reset", "Trigger reset is on", Verdict.MONITOR, "the Ethernet card stalled and was reset"),
    Kind("silent", "Keep alive watchdog timeout", Verdict.MONITOR, "the Ethernet card missed its heartbeat"),
)


@dataclass(frozen=True)
class Event:
    device: str
    """Its PCI address, or its name where the message gives no address."""
    kind: Kind
    entries: Trail = field(default_factory=Trail)


def mellanox_events(log: KernelLog) -> list[Event]:
    return _events(log, _MELLANOX, _MELLANOX_KINDS)


def efa_events(log: KernelLog) -> list[Event]:
    return _events(log, _EFA, _EFA_KINDS)


def ena_events(log: KernelLog) -> list[Event]:
    return _events(log, _ENA, _ENA_KINDS)


def _events(log: KernelLog, sender: re.Pattern[str], kinds: tuple[Kind, ...]) -> list[Event]:
    found: dict[tuple[str, Kind], Event] = {}
    searches = [(kind, re.compile(kind.pattern).search) for kind in kinds]
    for entry in log.entries.about(keywords.NETWORK):
        if (match := sender.search(entry.text)) and (
            kind := next((kind for kind, search in searches if search(entry.text)), None)
        ):
            key = match["pci"] or match["name"], kind
            if key not in found:
                make_room(found)
                found[key] = Event(*key)
            found[key].entries.append(entry)
    return list(found.values())


_SLOT = re.compile(
    rf"mlx[45]_core ({_PCI}): (\d+\.\d+) Gb/s available PCIe bandwidth"
    r"(?:, limited by (\d.*? x[1-9]\d*) link at \S+ \(capable of (\d+\.\d+) Gb/s| \()"
)


class Slot(NamedTuple):
    """The PCIe link that a card trained to at boot."""

    device: str
    available: float
    capable: float
    """Both in Gb/s."""
    bottleneck: str
    entry: Entry


def slots(log: KernelLog) -> list[Slot]:
    found = {
        match[1]: Slot(match[1], float(match[2]), float(match[4] or match[2]), match[3] or "", entry)
        for entry in log.entries.about(keywords.NETWORK)
        if (match := _SLOT.search(entry.text))
    }
    return list(found.values())


_CHANGE = re.compile(
    rf"(?:mlx[45]_core (?P<pci>{_PCI})(?: \S+)?|(?:infiniband|mlx4_en:) (?P<name>[\w.-]+)): "
    r"(?:Port:? (?P<port>\d+):? )?[Ll]ink (?P<state>[Dd]own|DOWN|[Uu]p|ACTIVE)\b"
    r"|(?<![\w.-])(?P<interface>ib(?:\d+|[pPso]\d\w*)): (?P<carrier>Lost|Gained) carrier"
)
_STARTED = re.compile(rf"mlx5_core ({_PCI}): firmware version")

_DAY = 86400
_SETTLING = 120
_FIRST_LINK = 300
"""Seconds from a driver's start in which links bounce as they are configured, and in which one may first come up."""


@dataclass
class Link:
    device: str
    changes: Trail = field(default_factory=Trail)
    ups: int = 0
    """How many of those messages say up."""
    drops: int = 0
    """The times that it went down, other than at boot."""
    drops_in_last_day: int = 0
    left_down: bool = False
    """It had been up, and has not come back from its last drop."""


def links(log: KernelLog) -> list[Link]:
    started: dict[str, Entry] = {}
    found: dict[tuple[str, str], Link] = {}
    was_up: dict[tuple[str, str], bool | None] = defaultdict(lambda: None)
    for entry in log.entries.about(keywords.NETWORK):
        if match := _STARTED.search(entry.text):
            started[match[1]] = entry
        elif match := _CHANGE.search(entry.text):
            key = match["pci"] or match["name"] or match["interface"], match["port"] or "1"
            make_room(found)
            link = found.setdefault(key, Link(key[0]))
            up = (match["state"] or match["carrier"]).lower() in ("up", "active", "gained")
            link.changes.append(entry)
            link.ups += up
            # Opening an Ethernet interface logs `Link down` whether or not it has a cable.
            opening = was_up[key] is None and not (match["port"] or match["carrier"])
            start = started.get(link.device) or (log.first if log.whole else None)
            if up:
                link.left_down = False
            elif was_up[key] is not False and not _at_start(entry, start, opening):
                link.drops += 1
                link.drops_in_last_day += (log.age(entry) or 0) < _DAY
                link.left_down = not (opening and start)
            was_up[key] = up
    return list(found.values())


def _at_start(entry: Entry, start: Entry | None, opening: bool) -> bool:
    grace = _FIRST_LINK if opening else _SETTLING
    if start and start.time is not None and entry.time is not None:
        return entry.time - start.time < grace
    return bool(start) and opening if entry.uptime is None else entry.uptime < grace
