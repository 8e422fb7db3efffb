"""What is known of a node's GPUs, whichever tool told us. None means not shown, or not supported."""

import re
from dataclasses import dataclass, field


def pci_address(text: str) -> str:
    """One spelling of `00000000:9B:00.0`, `0000:9b:00` and `9b:00.0`."""
    match = re.search(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}):([0-9a-f]{2})(?:\.([0-7]))?", text.lower())
    return f"{int(match[1] or '0', 16):04x}:{match[2]}:{match[3]}.{match[4] or 0}" if match else ""


@dataclass
class Gpu:
    index: int
    name: str = ""
    pci: str = ""
    uuid: str = ""
    serial: str = ""
    lost: str = ""
    """The driver's words, if it lists the GPU but cannot reach it."""
    mig: bool | None = None
    links: dict[int, bool] | None = None
    """Whether each NVLink is active."""
    processes: list[tuple[int, str]] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"GPU {self.index}"

    @property
    def part(self) -> str:
        """What a technician finds it by."""
        known = {"PCI": self.pci, "UUID": self.uuid, "serial": self.serial}
        return ", ".join(f"{name} {value}" for name, value in known.items() if value)


@dataclass
class Gpus:
    driver: str = ""
    devices: list[Gpu] = field(default_factory=list)

    @property
    def working(self) -> list[Gpu]:
        return [gpu for gpu in self.devices if not gpu.lost]

    @property
    def occupants(self) -> list[str]:
        """The processes that compute on a GPU, but for DCGM's own engine."""
        running = {process for gpu in self.devices for process in gpu.processes if process[1] != "nv-hostengine"}
        return [f"process {pid} ({name or 'name unknown'}) on a GPU" for pid, name in sorted(running)]
