"""NVIDIA's Data Center GPU Manager."""

from typing import Annotated

from msgspec import Struct

from nodeproof.thresholds.figure import figure, setting


class Dcgm(Struct, frozen=True):
    level: Annotated[int, figure("level", "The diagnostic that `basic` runs", least=1, most=4)] = 1
    deep_level: Annotated[int, figure("level", "The diagnostic that `deep` adds", least=1, most=4)] = 1
    timeout: (
        Annotated[int, figure("s", "Deadline of each diagnostic. By default it follows the level", least=1)] | None
    ) = None
    parameters: Annotated[str, setting("For `dcgmi diag -p`: `test.name=value`, with `;` between several")] = ""
    slowest_gpu: Annotated[
        float,
        figure("%", "Least GFLOPS and memory bandwidth, as a share of the median of the node's other GPUs", most=100),
    ] = 0
    near_miss: Annotated[
        float, figure("%", "A GPU that misses one of DCGM's speed or power targets by less is only `monitor`", most=100)
    ] = 0
    retired_pages: Annotated[int, figure("pages", "Retired pages at which a GPU is worn out", least=1)] = 1
    temperature: Annotated[int, figure("C", "Highest GPU temperature during a diagnostic")] = 0
    power: Annotated[int, figure("%", "Highest power draw during a diagnostic, as a share of the GPU's top limit")] = 0
