"""The machine around the accelerators."""

from typing import Annotated

from msgspec import Struct

from nodeproof.thresholds.figure import figure, setting


class Stress(Struct, frozen=True):
    seconds: Annotated[int, figure("s", "How long stress-ng runs", least=1)] = 1
    memory: Annotated[int, figure("%", "Share of the free memory that it uses", least=1, most=90)] = 1
    disk: Annotated[
        int, figure("MiB", "The most that it writes at once; never over a tenth of the free space", least=1)
    ] = 1
    folder: Annotated[str, setting("Where it writes. By default, the job's folder under /var/tmp")] = ""


class Machine(Struct, frozen=True):
    pass
