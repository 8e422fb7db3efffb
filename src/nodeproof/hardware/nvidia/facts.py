"""What is known of a node's GPUs, whichever tool told us. None means not shown, or not supported."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

from nodeproof.hardware.nvidia import codes
from nodeproof.model.part import Part

Topic = Literal[
    "ECC",
    "SRAM threshold",
    "row remapping",
    "retired pages",
    "recovery action",
    "slowdown",
    "temperature",
    "PCIe link",
    "NVLink state",
    "NVLink speed",
    "NVLink errors",
    "topology",
    "fabric state",
    "MIG mode",
    "processes",
]

UNKNOWN_INDEX = -1


def pci_address(text: str) -> str:
    """One spelling of `00000000:9B:00.0`, `0000:9b:00` and `9b:00.0`."""
    match = re.search(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}):([0-9a-f]{2})(?:\.([0-7]))?", text.lower())
    return f"{int(match[1] or '0', 16):04x}:{match[2]}:{match[3]}.{match[4] or 0}" if match else ""


@dataclass
class Fabric:
    """A GPU's registration with the NVSwitch fabric, in nvidia-smi's words."""

    state: str
    status: str = ""
    health: str = ""
    degraded: bool = False
    misconfigured: bool = False

    @property
    def completed(self) -> bool:
        return self.state == "Completed"

    @property
    def failed(self) -> bool:
        return self.completed and self.status not in ("", "Success")


@dataclass
class Gpu:
    index: int
    name: str = ""
    pci: str = ""
    uuid: str = ""
    minor: int | None = None
    """The number of its device file, which need not be its index."""
    serial: str = ""
    vbios: str = ""
    lost: str = ""
    """The driver's words, if it lists the GPU but cannot reach it."""
    warnings: list[str] = field(default_factory=list)
    """What is wrong with a GPU that still works."""
    unread: dict[Topic, str] = field(default_factory=dict)
    """The readings that failed although the GPU has them, with the driver's words."""
    persistence: bool | None = None
    mig: bool | None = None
    mig_devices: int = 0
    processes: list[tuple[int, str]] = field(default_factory=list)

    ecc: bool | None = None
    corrected: int | None = None
    uncorrected: int | None = None
    """Like `corrected`, since the driver was loaded."""
    lifetime_uncorrected: int | None = None
    sram_threshold_exceeded: bool | None = None
    remapped_uncorrectable: int | None = None
    remap_pending: bool | None = None
    remap_failure: bool | None = None
    repair_pending: bool | None = None
    """A memory channel or a group of cores is to be swapped for a spare."""
    unrepairable: bool | None = None
    retired_pages: int | None = None
    retirement_pending: bool | None = None
    recovery_action: str | None = None

    slowdowns: set[str] | None = None
    """Which of `codes.SLOWDOWNS` hold its clocks down now."""
    slowed_seconds: dict[str, float] = field(default_factory=dict)
    """For how long each has done so in all."""
    temperature: int | None = None
    temperature_limit: int | None = None
    temperature_margin: int | None = None
    """Degrees left to the highest operating temperature, which Hopper and later give in place of a limit."""
    memory_temperature: int | None = None
    memory_temperature_limit: int | None = None

    pcie_generation: tuple[int, int] | None = None
    pcie_width: tuple[int, int] | None = None
    """Like `pcie_generation`: now, and at most."""
    pcie_replays: int | None = None
    links: dict[int, bool] | None = None
    """Whether each NVLink is active."""
    link_speeds: dict[int, float] = field(default_factory=dict)
    """In GB/s."""
    link_errors: dict[tuple[int, str], int] = field(default_factory=dict)
    """By link and counter."""
    peers: dict[int, int] | None = None
    """How many NVLinks lead to each other GPU."""
    fabric: Fabric | None = None

    @property
    def label(self) -> str:
        return f"GPU {self.pci if self.index == UNKNOWN_INDEX else self.index}".strip()

    @property
    def part(self) -> Part:
        index = None if self.index == UNKNOWN_INDEX else self.index
        return Part(self.label, self.serial, self.pci, kind="gpu", index=index, model=self.name, uuid=self.uuid)

    @property
    def identifiers(self) -> str:
        """What a technician finds it by, in words."""
        known = {"PCI": self.pci, "UUID": self.uuid, "serial": self.serial}
        return ", ".join(f"{name} {value}" for name, value in known.items() if value)

    @property
    def active_links(self) -> int:
        return sum((self.links or {}).values())

    @property
    def designed_links(self) -> int | None:
        """For a module on a baseboard, whose links are all wired. A PCIe card may have any number of bridges."""
        return next((links for model, links in codes.MODULE_LINKS if model.search(self.name)), None)

    @property
    def beside_grace(self) -> bool:
        """It shares a board with a Grace CPU. Its NVSwitches, if any, are in other trays of the rack."""
        return bool(re.search(r"\bG[BH][0-9]00\b", self.name))

    def shows(self, topic: Topic) -> bool:
        readings: dict[Topic, tuple[object, ...]] = {
            "ECC": (self.ecc, self.corrected, self.uncorrected, self.lifetime_uncorrected),
            "SRAM threshold": (self.sram_threshold_exceeded,),
            "row remapping": (self.remap_pending, self.remap_failure, self.repair_pending, self.unrepairable),
            "retired pages": (self.retired_pages, self.retirement_pending),
            "recovery action": (self.recovery_action,),
            "slowdown": (self.slowdowns,),
            "temperature": (self.temperature,),
            "PCIe link": (self.pcie_width, self.pcie_replays),
            "NVLink state": (self.links,),
            "NVLink speed": (self.link_speeds or None,),
            "NVLink errors": (self.link_errors or None,),
            "topology": (self.peers,),
            "fabric state": (self.fabric,),
            "MIG mode": (self.mig,),
            "processes": (self.processes,),
        }
        return any(reading is not None for reading in readings[topic])

    def note_failure(self, topic: Topic, words: str) -> None:
        """One reading may fail for a reason of its own. A GPU that fails on several topics no longer answers."""
        self.unread[topic] = words
        if words in codes.LOST or list(self.unread.values()).count(codes.UNKNOWN_ERROR) >= 3:
            self.lost = self.lost or words


@dataclass
class Gpus:
    driver: str = ""
    devices: list[Gpu] = field(default_factory=list)
    attached: int | None = None
    """How many GPUs the driver lists, lost ones too. None if the output may be about only some of them."""
    gaps: list[str] = field(default_factory=list)
    """Why the output does not tell of every GPU."""
    denied: int = 0
    """How many GPUs this session may not open."""
    fabric_manager: bool | None = None
    """Whether it is running."""
    nics: int | None = None
    """How many network cards the topology has."""
    read_at: float = 0

    @property
    def working(self) -> list[Gpu]:
        return [gpu for gpu in self.devices if not gpu.lost]

    def only(self, uuids: tuple[str, ...]) -> "Gpus":
        """These GPUs, or all if none is named."""
        return replace(self, devices=[gpu for gpu in self.devices if gpu.uuid in uuids or not uuids])

    @property
    def occupants(self) -> list[str]:
        """The processes that compute on a GPU, but for DCGM's own engine."""
        running = {process for gpu in self.devices for process in gpu.processes if process[1] != "nv-hostengine"}
        hidden = [f"the processes on {gpu.label} cannot be listed" for gpu in self.working if "processes" in gpu.unread]
        return [f"process {pid} ({name or 'name unknown'}) on a GPU" for pid, name in sorted(running)] + hidden

    def other_model(self, model: str) -> str:
        """The name of a GPU that does not have `model` as a word in it, if there is one."""
        word = re.compile(rf"(?<![a-z0-9]){re.escape(model)}(?![a-z0-9])", re.IGNORECASE)
        return next((gpu.name for gpu in self.working if model and gpu.name and not word.search(gpu.name)), "")

    def counterpart(self, gpu: Gpu) -> Gpu | None:
        """The same GPU as one of another reading. Indexes shift when a GPU drops out, so they come last."""
        for same in (lambda other: gpu.uuid and other.uuid == gpu.uuid, lambda other: gpu.pci and other.pci == gpu.pci):
            if found := next(filter(same, self.devices), None):
                return found
        return next((other for other in self.devices if other.index == gpu.index and not other.uuid), None)
