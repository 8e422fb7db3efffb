"""One run of a collective on some nodes, whichever library ran it."""

from dataclasses import dataclass
from typing import Literal

Ending = Literal["ran", "hung", "wrong", "broke", "set-up"]
"""`wrong`: it gave wrong values. `broke`: the network lost its traffic. `set-up`: it says nothing of the hardware."""

_WORDS = {"hung": "hung", "wrong": "wrong values", "broke": "lost traffic", "set-up": "could not run"}


@dataclass(frozen=True)
class Trial:
    nodes: tuple[str, ...]
    """The first one launched it."""
    ending: Ending = "ran"
    busbw: float = 0
    """In GB/s, if it ran."""
    detail: str = ""
    """The cause, or the line that shows it."""
    stage: str = ""

    @property
    def ran(self) -> bool:
        return self.ending == "ran"

    @property
    def outcome(self) -> str:
        return f"{self.busbw:.1f} GB/s" if self.ran else _WORDS[self.ending]

    @property
    def account(self) -> str:
        return f"{self.outcome} ({self.detail})" if self.detail else self.outcome

    def partner(self, node: str) -> str:
        """The other node of a pair."""
        return self.nodes[self.nodes[0] == node]
