"""Xid messages: the NVIDIA driver's reports of GPU errors."""

import re
from dataclasses import dataclass

from nodeproof.model.verdict import Verdict
from nodeproof.tools.kernel.lines import Entry
from nodeproof.tools.kernel.log import KernelLog
from nodeproof.tools.nvidia.facts import pci_address

_XID = re.compile(r"NVRM: Xid \((?:PCI:)?([0-9a-fA-F:.]+)[^)]*\): (\d{1,6}),")

# After NVIDIA's Xid catalog. Any other code is worth watching.
CODES = {
    13: (Verdict.MONITOR, "graphics engine exception, usually a job's own bug"),
    31: (Verdict.MONITOR, "memory page fault, usually a job's own bug"),
    54: (Verdict.REPLACE, "auxiliary power is not connected"),
    64: (Verdict.REPLACE, "row remapping failed"),
    79: (Verdict.REBOOT, "the GPU has fallen off the bus"),
    **dict.fromkeys((48, 95, 140), (Verdict.REBOOT, "uncorrectable ECC error")),
    **dict.fromkeys((46, 62, 74, 109, 110, 119, 120, 136, 143, 151, 155, 156, 158), (Verdict.REBOOT, "needs a reset")),
}


@dataclass(frozen=True)
class Xid:
    code: int
    pci: str
    entries: list[Entry]


def find(log: KernelLog) -> list[Xid]:
    """Each code on each GPU once, with all of its lines."""
    found: dict[tuple[int, str], Xid] = {}
    for entry in log.entries:
        if match := _XID.search(entry.text):
            key = int(match[2]), pci_address(match[1])
            found.setdefault(key, Xid(*key, [])).entries.append(entry)
    return list(found.values())
