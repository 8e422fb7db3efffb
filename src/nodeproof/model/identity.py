"""What a node says of itself, from DMI, the PCI bus and the kernel. No driver is asked."""

from msgspec import Struct


class PciDevice(Struct, frozen=True):
    address: str
    vendor: str
    """Four hex digits, like `device`."""
    device: str
    kind: str
    """The first four hex digits of the class."""
    driver: str = ""


class Identity(Struct, frozen=True, kw_only=True):
    hostname: str = ""
    boot_id: str = ""
    kernel: str = ""
    product: str = ""
    """On EC2, the instance type."""
    maker: str = ""
    serial: str = ""
    """The machine's own, which only root may read."""
    bios: str = ""
    instance_id: str = ""
    endpoint: str = ""
    """The address and port at which the node was reached, as it sees them."""
    cpus: int = 0
    memory_gib: float = 0
    uptime: float = 0
    clock_ahead: tuple[float, float] = (0, 0)
    """The least and the most, in seconds, by which its clock can be ahead of the runner's."""
    pci: tuple[PciDevice, ...] = ()
    """The devices of NVIDIA, Mellanox and Amazon, and any maker's displays and accelerators."""
    gpu_files: int = 0
    """How many of /dev/nvidia0, /dev/nvidia1... exist."""
    contained: bool = False

    @property
    def settling(self) -> bool:
        """It has been up so briefly that links and drivers may still be starting."""
        return 0 < self.uptime < 180

    @property
    def gpus(self) -> list[PciDevice]:
        return [device for device in self.pci if device.vendor == "10de" and device.kind in ("0300", "0302")]

    @property
    def nvswitches(self) -> list[PciDevice]:
        return [device for device in self.pci if device.vendor == "10de" and device.kind == "0680"]

    @property
    def efas(self) -> list[PciDevice]:
        return [device for device in self.pci if device.vendor == "1d0f" and device.device.startswith("efa")]

    @property
    def neurons(self) -> list[PciDevice]:
        """Inferentia and Trainium devices have the ids 7064, 7164, 7264, 7364 and so on."""
        return [d for d in self.pci if d.vendor == "1d0f" and d.device.startswith("7") and d.device[2:3] == "6"]

    @property
    def connectx(self) -> list[PciDevice]:
        """Mellanox Ethernet and InfiniBand functions."""
        return [device for device in self.pci if device.vendor == "15b3" and device.kind in ("0200", "0207")]
