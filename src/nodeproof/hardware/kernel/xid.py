"""The NVIDIA drivers' error reports: Xids from GPUs, SXids from NVSwitches, and GPUs that fail with neither."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from nodeproof.hardware.kernel import keywords
from nodeproof.hardware.kernel.codes import HARMLESS_NVLINK_BITS, RECOVERY_ACTIONS, SXIDS, UNKNOWN, XIDS, Code
from nodeproof.hardware.kernel.events import Event, Events, Trail, make_room
from nodeproof.hardware.kernel.lines import Entry
from nodeproof.hardware.kernel.log import KernelLog
from nodeproof.hardware.nvidia.facts import UNKNOWN_INDEX, Gpu, pci_address
from nodeproof.model.verdict import Verdict
from nodeproof.thresholds.schema import Thresholds

FALLEN_OFF = "the GPU has fallen off the bus"
NOT_STARTED = "the driver could not initialise the GPU"
GARBLED = "an Xid line is cut off or garbled, so its code is unknown"

_PCI = r"(?:[0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?"
_XID = re.compile(rf"\bXid \((?:PCI:)?({_PCI})[^)]{{0,40}}\): (\d{{1,6}}),(.*)")
_SXID = re.compile(rf"SXid \((?:PCI:)?({_PCI})\): (\d{{1,6}}), *(Fatal|Non-fatal|Severity|Data)?")
_ACTION = re.compile(r" to 0x([0-9a-fA-F]{1,8}) \(([^)]{1,60})\)")
_NVLINK5 = re.compile(r"\b(Fatal|Non-?fatal) +(?:XC\d +i(\d))?")
_REGISTERS = re.compile(r"\((0x[0-9a-fA-F]{1,8}(?:, *0x[0-9a-fA-F]{1,8})+)\)")
_CAUSE = re.compile(r"caused by previous Xid (\d{1,6})")
_GPU = re.compile(rf"GPU (?:at )?(?:PCI:)?({_PCI})")
_NO_BAR = re.compile(rf"NVRM: BAR\d is \d+M @ 0x\w+ \(PCI:({_PCI})\)")
_UUID = re.compile(rf"NVRM: GPU at (?:PCI:)?({_PCI}): (GPU-[0-9a-f-]{{36}})")
_SERIAL = re.compile(r"NVRM: GPU Board Serial Number: (\d+)")


@dataclass(kw_only=True)
class Xid(Event):
    """One code on one device, whose PCI address is `part`. `kind` is what the code means there."""

    code: int
    verdict: Verdict
    reloaded: bool = False
    """The driver has been loaded anew since."""


def lookup(code: int, thresholds: Thresholds) -> Code:
    """An Xid that is known only by its number, with the site's verdict if it has one."""
    known = XIDS.get(code, UNKNOWN)
    return known._replace(verdict=thresholds.kernel.xid.get(str(code), known.verdict))


def _decode(code: int, text: str) -> Code:
    """Some codes leave it to the rest of the line to say how bad it is."""
    known = XIDS.get(code, UNKNOWN)
    if code == 154:
        if action := _ACTION.search(text):
            verdict = RECOVERY_ACTIONS.get(int(action[1], 16), Verdict.MONITOR)
            return Code(verdict, f"the driver's recovery action is now {action[2]}")
        return Code(Verdict.INCONCLUSIVE, "the recovery action changed, but the line does not say to what")
    if 144 <= code <= 150 and (severity := _NVLINK5.search(text)):
        if severity[2] == "1":
            return Code(Verdict.MONITOR, "an NVLink error that was injected as a test")
        if severity[1] == "Fatal":
            return Code(Verdict.REBOOT, "fatal NVLink error")
        return Code(Verdict.MONITOR, "non-fatal NVLink error")
    if code == 74 and (registers := _REGISTERS.search(text)):
        first, *others = (int(value, 16) for value in registers[1].split(","))
        if first and not first & ~HARMLESS_NVLINK_BITS and not any(others):
            return Code(Verdict.MONITOR, "an NVLink error with only the bits that NVIDIA says to ignore")
    return known


def find(log: KernelLog, thresholds: Thresholds) -> list[Xid]:
    """Each code on each GPU once, with all of its lines. Of Xid 154, only a GPU's latest counts."""
    by_gpu: dict[str, dict[tuple[int, str], Xid]] = defaultdict(dict)
    causes: dict[tuple[int, str], Entry] = {}
    distinct: set[object] = set()

    def add(code: int, pci: str, known: Code, entry: Entry) -> None:
        own, key = by_gpu[pci], (code, "" if code == 154 else known.meaning)
        if key not in own or own[key].kind != known.meaning:
            make_room(distinct)
            distinct.add((pci, key))
            verdict = thresholds.kernel.xid.get(str(code), known.verdict)
            own[key] = Xid(known.meaning, pci, code=code, verdict=verdict)
        event = own[key]
        event.entries.append(entry)
        event.count, event.recovered, event.reloaded = event.count + 1, "", False

    for entry in log.messages(keywords.GPU):
        if match := _XID.search(entry.text):
            code, pci = int(match[2]), pci_address(match[1])
            known = _decode(code, match[3])
            if code == 154 and known.verdict == Verdict.HEALTHY:
                for event in by_gpu[pci].values():
                    event.recovered = "the driver has since set its recovery action back to none"
            add(code, pci, known, entry)
            if cause := _CAUSE.search(match[3]):
                make_room(causes)
                causes[int(cause[1]), pci] = entry
        elif "NVRM: loading NVIDIA" in entry.text:
            for event in (event for own in by_gpu.values() for event in own.values()):
                event.reloaded = True
    # A flood of clean-up lines can push the Xid that caused them out of the log.
    seen = {code for own in by_gpu.values() for code, _ in own}
    for (code, pci), entry in causes.items():
        if code not in seen:
            known = XIDS.get(code, UNKNOWN)
            add(code, pci, known._replace(meaning=f"{known.meaning}, named as the cause of a later Xid"), entry)
    return [event for own in by_gpu.values() for event in own.values()]


def find_sxids(log: KernelLog, thresholds: Thresholds) -> list[Xid]:
    """Each code on each switch once. The driver's own word for how bad it is comes before the table's."""
    found: dict[tuple[int, str], tuple[Trail, Counter[str]]] = defaultdict(lambda: (Trail(), Counter()))
    for entry in log.messages(keywords.GPU):
        if "SXid" in entry.text and (match := _SXID.search(entry.text)):
            make_room(found)
            trail, words = found[int(match[2]), pci_address(match[1])]
            trail.append(entry)
            words[match[3] or ""] += 1
    events = []
    for (code, pci), (trail, words) in found.items():
        verdict, meaning = SXIDS.get(code, UNKNOWN)
        count = words[""] + words["Fatal"] + words["Non-fatal"]
        if "Fatal" in words:
            verdict, meaning = Verdict.REBOOT, f"fatal: {meaning}"
        elif "Non-fatal" in words:
            verdict, meaning = Verdict.MONITOR, f"non-fatal: {meaning}"
        verdict = thresholds.kernel.sxid.get(str(code), verdict)
        events.append(Xid(meaning, pci, trail, count or 1, code=code, verdict=verdict))
    return events


def find_uncoded(log: KernelLog) -> list[Event]:
    """Failures that come with no code: `FALLEN_OFF`, `NOT_STARTED` and `GARBLED`."""
    events, named = Events(), ""
    echoes: set[str] = set()
    for entry in log.messages(keywords.GPU):
        text = entry.text
        if "NVRM: Xid" in text or "SXid (" in text:
            match = _XID.search(text) or _SXID.search(text)
            if not match:
                events.add(GARBLED, "", entry)
            elif match[2] == "79":
                echoes.add(pci_address(match[1]))
            elif match[2] == "154":
                echoes.discard(pci_address(match[1]))
        elif "NVRM" in text:
            # A GPU that is dead when the driver loads is named two lines before the words.
            if gpu := _GPU.search(text):
                named = pci_address(gpu[1])
            if "fallen off the bus" in text:
                # The driver says it once more after each Xid 79.
                if named not in echoes:
                    events.add(FALLEN_OFF, named, entry)
                echoes.discard(named)
            elif "RmInitAdapter failed" in text:
                events.add(NOT_STARTED, named, entry)
            elif unmapped := _NO_BAR.search(text):
                events.add(NOT_STARTED, pci_address(unmapped[1]), entry)
    return events.all()


def named_gpus(log: KernelLog) -> dict[str, Gpu]:
    """By PCI address, the UUID and serial that the driver logs before a GPU's first Xid. The index is not known."""
    gpus: dict[str, Gpu] = {}
    gpu = None
    for entry in log.messages(keywords.GPU):
        if "NVRM: GPU " not in entry.text:
            continue
        if match := _UUID.search(entry.text):
            make_room(gpus)
            pci = pci_address(match[1])
            gpu = gpus[pci] = Gpu(UNKNOWN_INDEX, pci=pci, uuid=match[2])
        elif gpu and (match := _SERIAL.search(entry.text)):
            gpu.serial, gpu = match[1], None
    return gpus
