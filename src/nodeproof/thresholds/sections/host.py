"""The machine around the accelerators."""

from typing import Annotated

from msgspec import Struct

from nodeproof.thresholds.figure import figure, setting


class Stress(Struct, frozen=True):
    seconds: Annotated[int, figure("s", "How long stress-ng runs, and the built-in host test", least=1)] = 1
    memory: Annotated[int, figure("%", "The most of the free memory that each uses", least=1, most=90)] = 1
    disk: Annotated[
        int, figure("MiB", "The most that each writes at once; never over a tenth of the free space", least=1)
    ] = 1
    folder: Annotated[str, setting("Where they write. By default, the job's folder under /var/tmp")] = ""


class Machine(Struct, frozen=True):
    cpus: Annotated[int, figure("CPUs", "Logical CPUs in a node", least=1)] | None = None
    memory: Annotated[float, figure("GiB", "Memory installed in a node")] | None = None
    memory_reserved: Annotated[float, figure("%", "Share of it that the kernel may not see", most=100)] = 0
    memory_spread: Annotated[float, figure("%", "How much less memory than like nodes a node may have", most=100)] = 0
    disks: Annotated[int, figure("disks", "Local disks in a node")] | None = None
    disk_used: Annotated[float, figure("%", "Most space or inodes in use on a local file system", most=100)] = 100
    clock_skew: Annotated[float, figure("s", "How far a node's clock may be from the fleet's")] = 0
