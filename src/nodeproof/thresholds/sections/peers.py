"""Comparison with like nodes."""

from typing import Annotated

from msgspec import Struct

from nodeproof.thresholds.figure import figure


class Peers(Struct, frozen=True):
    fewest: Annotated[
        int, figure("measurements", "Fewer measurements of a metric than this are not compared", least=3)
    ] = 5
    margin: Annotated[float, figure("%", "An outlier is at least this much worse than the median of like nodes")] = 5
    deviations: Annotated[
        float, figure("standard deviations", "An outlier is also at least this far from that median", least=1)
    ] = 6
