"""The lines that `onnode/gpu_load.py` prints. Speeds are in GB/s, and a GPU is named by its UUID."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Figure = Annotated[float, Meta(ge=0, le=1e15)]


class Event(Struct, frozen=True, kw_only=True, tag_field="event"):
    gpu: str = ""
    peer: str = ""
    """The receiver of a copy between GPUs."""


class Rated(Struct, frozen=True):
    """What NVML says of a GPU."""

    index: int
    uuid: str = ""
    pci: str = ""
    name: str = ""
    serial: str = ""
    mig: bool = False
    memory_mhz: Figure = 0
    memory_bus_bits: Figure = 0
    pcie_generation: int = 0
    pcie_width: Figure = 0
    power_limit_mw: Figure = 0


class Plan(Event, frozen=True, tag="plan"):
    seconds: Figure
    shared: bool
    wanted: list[str]
    rated: list[Rated]


class Listed(Event, frozen=True, tag="listed"):
    pci: str
    name: str
    mig: bool


class Started(Event, frozen=True, tag="started"):
    sms: int
    precisions: list[str]


class Arithmetic(Event, frozen=True, tag="arithmetic"):
    precision: str
    canary: bool
    sms: int
    tflops: Figure


class HostCopy(Event, frozen=True, tag="host-copy"):
    canary: bool
    to_host: Figure
    to_gpu: Figure


class Memory(Event, frozen=True, tag="memory"):
    canary: bool
    tested: Figure
    total: Figure
    read: Figure
    write: Figure


class Burn(Event, frozen=True, tag="burn"):
    seconds: Figure
    tflops: Figure
    watts: Figure


class PeerCopy(Event, frozen=True, tag="peer-copy"):
    canary: bool
    direct: bool
    speed: Figure


class Wrong(Event, frozen=True, tag="wrong"):
    """One launch or pass with wrong results: `count` of `of` blocks, or of cells of 16 bytes."""

    test: Literal["arithmetic", "memory", "host-copy", "peer-copy"]
    count: int
    of: int
    precision: str = ""
    sms: tuple[int, ...] = ()
    expected: int = 0
    digests: tuple[int, ...] = ()
    address: int = 0
    cells: tuple[tuple[int, int], ...] = ()
    """The offset from `address` of the first few, and their wrong bits."""

    @property
    def throughout(self) -> bool:
        return self.count >= self.of


class Failure(Event, frozen=True, tag="failure"):
    step: str
    kind: Literal["cuda", "hang", "crash", "no-library"]
    message: str
    code: int = 0


class End(Event, frozen=True, tag="end"):
    pass


AnyEvent = Plan | Listed | Started | Arithmetic | HostCopy | Memory | Burn | PeerCopy | Wrong | Failure | End
