"""What the record keeps of a collective."""

from msgspec import Struct


class Rail(Struct, frozen=True):
    """One GPU's own path between the two nodes of a pair."""

    index: int
    cards: tuple[str, ...]
    """The card at each end, in the order of the round's nodes."""
    value: float


class Round(Struct, frozen=True):
    """One run of a collective on some nodes."""

    collective: str
    stage: str
    nodes: tuple[str, ...]
    result: str
    value: float | None = None
    unit: str = ""
    rails: tuple[Rail, ...] = ()
    cycle: int = 0
    """Which cycle of a soak it was in. The first pass is 0."""
