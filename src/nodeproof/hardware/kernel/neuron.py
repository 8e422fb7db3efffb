"""Neuron's messages in the kernel log: the hardware errors that the runtime writes there, and failed resets."""

import re
from dataclasses import dataclass, field

from nodeproof.hardware.kernel import keywords
from nodeproof.hardware.kernel.events import Trail, make_room
from nodeproof.hardware.kernel.log import KernelLog
from nodeproof.hardware.neuron import codes
from nodeproof.hardware.neuron.codes import Meaning
from nodeproof.model.verdict import Verdict

_ERROR = re.compile(r"NEURON_HW_ERR=(\w+)")
_FIELD = re.compile(r"\b(nd-id|nc-id|serial-num|action)=(\S+)")
_FAILED_RESET = re.compile(
    r"neuron:.*\bnd(\d+): (?:reset request \d+ (?:was initiated, but )?failed"
    r"|failed to initialize dma after reset|failed to complete post reset)"
)
_UNREAD = re.compile(r"neuron:.*sysfs failed to read (?:HBM )?ECC")

# The names that AWS's node problem detector watches for.
_NAMES = {
    "SRAM_UNCORRECTABLE_ERROR": codes.SRAM,
    "NC_UNCORRECTABLE_ERROR": codes.SRAM,
    "HBM_UNCORRECTABLE_ERROR": codes.HBM,
    "DMA_ERROR": codes.DMA,
    "HANG_ON_COLLECTIVES": codes.PEER,
}
_ECC_UNREAD = Meaning(Verdict.MONITOR, "the driver could not read an ECC counter, and showed 0 for it")


@dataclass(frozen=True)
class Event:
    name: str
    meaning: Meaning
    fields: dict[str, str]
    """`nd-id`, `nc-id`, `serial-num` and `action`, as far as its first line gives them."""
    entries: Trail = field(default_factory=Trail)

    @property
    def label(self) -> str:
        device, serial = codes.label(self.fields.get("nd-id")), self.fields.get("serial-num")
        return f"{device} (serial {serial})" if device and serial else device


def mentions(log: KernelLog) -> bool:
    return any("neuron" in entry.text.lower() for entry in log.entries.about(keywords.NEURON))


def find(log: KernelLog) -> list[Event]:
    """Each kind on each device once, with all of its lines."""
    found: dict[tuple[str, Meaning, str | None], Event] = {}
    for entry in log.entries.about(keywords.NEURON):
        if event := _event(entry.text):
            make_room(found)
            found.setdefault((event.name, event.meaning, event.fields.get("nd-id")), event).entries.append(entry)
    return list(found.values())


def _event(text: str) -> Event | None:
    if error := _ERROR.search(text):
        fields = dict(_FIELD.findall(text))
        return Event(error[1], _meaning(error[1], fields.get("action", "")), fields)
    if reset := _FAILED_RESET.search(text):
        return Event("RESET_FAILED", codes.RESET, {"nd-id": reset[1]})
    return Event("ECC_UNREAD", _ECC_UNREAD, {}) if _UNREAD.search(text) else None


def _meaning(name: str, action: str) -> Meaning:
    """Not every name is published, so an unknown one is judged by its words and by the action that it asks for."""
    if "COLLECTIVES" in name:
        return codes.PEER
    if "REPAIRABLE" in name.split("_") and "NON_REPAIRABLE" not in name:
        return codes.REPAIRABLE
    if re.search("REBOOT|RELOAD", action):
        return _NAMES.get(name, codes.HARDWARE)._replace(verdict=Verdict.REBOOT)
    if "TERMINATE" in action and name not in _NAMES:
        return Meaning(Verdict.REPLACE, "the runtime asks for the instance to be terminated")
    return _NAMES.get(name, codes.HARDWARE)
