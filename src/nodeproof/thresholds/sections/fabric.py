"""Network cards."""

from typing import Annotated

from msgspec import Struct

from nodeproof.thresholds.figure import figure


class Efa(Struct, frozen=True):
    most: Annotated[int, figure("devices", "The most EFA devices that the type can be launched with")] | None = None
    rate: Annotated[float, figure("Gb/s", "Line rate of each EFA device")] | None = None


class Ib(Struct, frozen=True):
    ports: Annotated[int, figure("ports", "Active InfiniBand or RoCE ports in the compute fabric")] | None = None
    rate: Annotated[float, figure("Gb/s", "Rate of each of those ports")] | None = None
