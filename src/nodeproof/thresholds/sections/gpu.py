"""NVIDIA GPUs and the links between them."""

from typing import Annotated

from msgspec import Struct

from nodeproof.thresholds.figure import figure, setting


class Gpu(Struct, frozen=True):
    count: Annotated[int, figure("GPUs", "GPUs in a node")] | None = None
    model: Annotated[str, setting("A word in the GPUs' product name. With another model, the profile is wrong")] = ""


class Nvlink(Struct, frozen=True):
    links: Annotated[int, figure("links", "Active NVLinks on each GPU")] | None = None
    speed: Annotated[float, figure("GB/s", "Speed of each NVLink, in each direction")] | None = None
    switches: Annotated[int, figure("switches", "NVSwitches on the PCI bus")] | None = None
