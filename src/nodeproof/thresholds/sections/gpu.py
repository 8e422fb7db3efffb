"""NVIDIA GPUs and the links between them."""

from typing import Annotated

from msgspec import Struct

from nodeproof.thresholds.figure import figure, setting


class Gpu(Struct, frozen=True):
    count: Annotated[int, figure("GPUs", "GPUs in a node")] | None = None
    model: Annotated[str, setting("A word in the GPUs' product name. With another model, the profile is wrong")] = ""
    mig: Annotated[bool, setting("Whether GPUs may be split with MIG")] = False
    corrected_errors: Annotated[int, figure("errors", "Most corrected ECC errors on a GPU since its reset")] | None = (
        None
    )
    corrected_storm: Annotated[int, figure("errors", "Corrected ECC errors in one load that need a reset")] | None = (
        None
    )
    retired_pages: Annotated[int, figure("pages", "Retired memory pages at which a GPU is worn out")] | None = None
    temperature: Annotated[int, figure("C", "Highest temperature, for a GPU that gives no limit of its own")] | None = (
        None
    )
    pcie_replays: (
        Annotated[float, figure("replays/min", "Highest rate of PCIe replays. By default it follows the link's speed")]
        | None
    ) = None
    pcie_width: Annotated[int, figure("lanes", "Width of each GPU's PCIe link")] | None = None
    power_limit: (
        Annotated[float, figure("W", "Lowest power limit of a GPU. By default, the GPU's own default")] | None
    ) = None


class Nvlink(Struct, frozen=True):
    links: Annotated[int, figure("links", "Active NVLinks on each GPU")] | None = None
    speed: Annotated[float, figure("GB/s", "Speed of each NVLink, in each direction")] | None = None
    switches: Annotated[int, figure("switches", "NVSwitches on the PCI bus")] | None = None
    errors: Annotated[int, figure("errors", "Most damaged or repeated packets on one counter of a link")] | None = None
    crc_rate: Annotated[float, figure("errors/s", "CRC errors or replays at which a link is broken")] | None = None
    partitions: Annotated[bool, setting("Whether an NVL72 rack may be split into several NVLink domains")] = False
