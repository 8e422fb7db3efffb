"""Network cards."""

from typing import Annotated

from msgspec import Struct

from nodeproof.thresholds.figure import figure, setting

_Bandwidth = Annotated[float, figure("Gb/s", "The least loopback bandwidth of each device, at its best message size")]
_Latency = Annotated[float, figure("us", "The most typical loopback latency of each device, for small messages")]
_Share = Annotated[float, figure("%", "The least bandwidth of a device, as a share of the others' median", most=100)]


class Efa(Struct, frozen=True):
    most: Annotated[int, figure("devices", "The most EFA devices that the type can be launched with")] | None = None
    count: Annotated[int, figure("devices", "EFA devices that the node was launched with; 0 for none")] | None = None
    rate: Annotated[float, figure("Gb/s", "Line rate of each EFA device")] | None = None
    provider: Annotated[str, setting("The libfabric provider that fi_info and fi_pingpong use")] = "efa"
    timeout: Annotated[int, figure("s", "How long fi_pingpong may take on one device", least=1, most=3600)] = 1
    errors: Annotated[int, figure("events", "Allowed rise of an error counter, besides one a second")] = 0
    bandwidth: _Bandwidth | None = None
    latency: _Latency | None = None
    share: _Share = 0

    @property
    def unused(self) -> bool:
        return self.count == 0


class Ib(Struct, frozen=True):
    ports: Annotated[int, figure("ports", "Active InfiniBand or RoCE ports in the compute fabric")] | None = None
    rate: Annotated[float, figure("Gb/s", "Rate of each of those ports")] | None = None
    devices: Annotated[tuple[str, ...], setting("Their devices' names. By default they are worked out")] = ()
    addresses: Annotated[
        tuple[str, ...], setting("Their PCI addresses, with /2 for a function's second port. By default, like nodes'")
    ] = ()
    flaps: Annotated[int, figure("drops", "Drops of one link within a day that rule a node out", least=1)] = 1
    symbol_errors: Annotated[int, figure("errors/h", "The most symbol errors on one link")] = 0
    bandwidth: _Bandwidth | None = None
    latency: _Latency | None = None
    share: _Share = 0
