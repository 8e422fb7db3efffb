"""The messages of other makers' accelerators. nodeproof cannot test these, so it condemns none."""

import re
from collections.abc import Iterator

from nodeproof.hardware.kernel import keywords
from nodeproof.hardware.kernel.boot import KernelLog
from nodeproof.hardware.kernel.events import Event, Kind
from nodeproof.hardware.kernel.lines import Entry
from nodeproof.hardware.kernel.rules import PCI, Rules
from nodeproof.model.part import Part
from nodeproof.model.verdict import Verdict

_DRIVER = re.compile(rf"\b(amdgpu|habanalabs|i915|xe)(?::? (?:probe of )?({PCI})| (hl\d+)|\]\]|: )")
_ANY_DEVICE = re.compile(rf"([\w-]+) ({PCI}): .*[Uu]ncorrectable (?:\w+ ){{0,3}}[Ee]rror")
_READ_ELSEWHERE = re.compile(r"AER|PCIe Bus Error|DPC:|aer_|NVRM|nvidia|euron|mlx[45]|efa |nvme|pcieport")
_ADVICE = "nodeproof cannot test this device: keep jobs off it, and run its maker's diagnostic"

# The words are those of Linux's amdgpu, habanalabs and xe drivers. An error in other words is still reported.
_RULES = Rules(
    "accelerator",
    [
        # amdgpu repeats its running totals, even if they are zero.
        (r"\b0 (?:new )?(?:un)?(?:correctable|deferred) hardware errors|module verification failed", None),
        (
            r"(?i)uncorrectable|poison (?:is )?consum|double.bit|\bDERR\b|_DERR\b|reaches threshold value",
            Kind("accelerator.uncorrectable", Verdict.INCONCLUSIVE, "an uncorrectable hardware error", _ADVICE),
        ),
        (
            r"GPU reset\(\d+\) failed|ASIC reset failed|Fatal error during GPU init|device lost from bus"
            r"|Device is NOT usable|Failed to reset|heartbeat failed|declared device .* as wedged",
            Kind("accelerator.failed", Verdict.INCONCLUSIVE, "the device failed, or could not be reset", _ADVICE),
        ),
        (
            r"(?:correctable|deferred) hardware errors|GPU reset begin",
            Kind("accelerator.recovered", Verdict.MONITOR, "an error that was corrected, or a reset"),
        ),
        (
            r"page fault|PROTECTION_FAULT",
            Kind("accelerator.page-fault", Verdict.MONITOR, "a page fault, which is usually a job's own bad address"),
        ),
        # The details of a page fault, and firmware for displays that a server does not have.
        (r"_(?:ERROR|FAULTS): 0x|[Cc]annot find any crtc|Direct firmware load", None),
    ],
)


def find(log: KernelLog) -> list[Event]:
    return _RULES.events(_messages(log))


def _messages(log: KernelLog) -> Iterator[tuple[Entry, Part | None]]:
    for entry in log.messages(keywords.ACCELERATORS):
        if _READ_ELSEWHERE.search(entry.text):
            continue
        if match := _DRIVER.search(entry.text):
            name = match[2] or match[3]
            yield entry, Part(f"{match[1]} {name}", pci=match[2] or "") if name else None
        elif match := _ANY_DEVICE.match(entry.text):
            yield entry, Part(f"{match[1]} {match[2]}", pci=match[2])
