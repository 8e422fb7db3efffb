"""A node's RDMA ports, whichever tool listed them."""

import re
from dataclasses import dataclass, field

from nodeproof.model.part import Part

AMAZON = "0x1d0f"

# The PCI device ids of ConnectX virtual functions, in decimal, as ibstat and ibv_devinfo give them.
VIRTUAL_MODELS = frozenset({4100, 4114, 4116, 4118, 4120, 4122, 4124, 4126})


@dataclass(frozen=True, kw_only=True)
class Port:
    """What the source did not show is empty, or None."""

    device: str
    number: int = 1
    state: str = ""
    """ACTIVE, DOWN, INIT or ARMED."""
    physical: str = ""
    """Such as LinkUp, Polling or Disabled."""
    rate: float | None = None
    """In Gb/s. It means nothing while the link is down."""
    layer: str = ""
    vendor: str = ""
    model: str = ""
    board: str = ""
    card: str = ""
    """The system image GUID, which the functions of one card share."""
    guid: str = ""
    """The port's own."""
    firmware: str = ""
    pci: str = ""
    virtual: bool = False
    bridge: bool = False
    """It manages NVSwitches, and carries no traffic of jobs."""
    counters: dict[str, int | None] = field(default_factory=dict, compare=False)
    """None where the file holds no number."""

    @property
    def label(self) -> str:
        return self.device if self.number == 1 else f"{self.device} port {self.number}"

    @property
    def address(self) -> str:
        """Names it alike on like nodes, also when a lost card has shifted the devices' names."""
        return self.pci if self.number == 1 or not self.pci else f"{self.pci}/{self.number}"

    @property
    def part(self) -> Part:
        if self.is_efa:
            return Part(self.label, pci=self.pci, kind="efa")
        return Part(self.label, pci=self.pci, kind="port", index=self.number, model=self.model, uuid=self.guid)

    @property
    def is_efa(self) -> bool:
        """udev also names other makers' cards `rdmap...`, so the name counts only where nothing else tells."""
        if self.vendor:
            return self.vendor == AMAZON
        return named_like_efa(self.device) and self.layer not in ("InfiniBand", "Ethernet")

    @property
    def active(self) -> bool:
        return self.state == "ACTIVE"

    @property
    def linked(self) -> bool:
        return self.state in ("ACTIVE", "INIT", "ARMED")

    def shares_card(self, other: "Port") -> bool:
        return self.device == other.device or (bool(self.card.strip("0x:")) and self.card == other.card)

    @property
    def status(self) -> str:
        return f"{self.state} ({self.physical})" if self.physical else self.state


@dataclass(frozen=True)
class Ports:
    all: list[Port]
    problem: str = ""
    """Why the list may be incomplete."""
    uptime: float | None = None
    versions: dict[str, str] = field(default_factory=dict)

    @property
    def efa(self) -> list[Port]:
        return [port for port in self.all if port.is_efa]

    @property
    def ib(self) -> list[Port]:
        """InfiniBand and RoCE."""
        return [port for port in self.all if not port.is_efa]

    def again(self, port: Port) -> Port | None:
        """This reading of a port from another reading."""
        return next((own for own in self.all if own.label == port.label), None)


def named_like_efa(device: str) -> bool:
    return device.startswith(("rdmap", "efa_"))


def state_of(text: str) -> str:
    """From `4: ACTIVE`, `Initializing` or `PORT_DOWN (1)`."""
    match = re.search("ACTIVE|DOWN|INIT|ARMED", text.upper())
    return match[0] if match else ""


def number_in(text: str) -> float | None:
    match = re.search(r"\d{1,12}(?:\.\d+)?", text)
    return float(match[0]) if match else None
