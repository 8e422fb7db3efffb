"""One run of a collective on some nodes, whichever library ran it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from nodeproof.model.round import Rail

Ending = Literal["ran", "hung", "wrong", "broke", "set-up"]
"""`wrong`: it gave wrong values. `broke`: the network lost its traffic. `set-up`: it says nothing of the hardware."""

State = Literal["cleared", "lagging", "erratic", "unproven", "blamed", "with-group"]
"""What the pair rounds show of a node.

`lagging`: always behind its peers, but within the margin. `erratic`: it passed, but also failed with a partner that
passed too. `unproven`: it neither passed nor failed with two proven partners. `with-group`: it would be `blamed`, but
so would most of its group.
"""

_WORDS = {"hung": "hung", "wrong": "wrong values", "broke": "lost traffic", "set-up": "could not run"}


@dataclass(frozen=True)
class Trial:
    nodes: tuple[str, ...]
    """The first one leads it."""
    ending: Ending = "ran"
    busbw: float = 0
    """In GB/s, if it ran."""
    detail: str = ""
    """The cause, or the line that shows it."""
    stage: str = ""
    rails: tuple[Rail, ...] = ()
    """For a pair of our own ranks. If it ran, every rail; if not, those that failed."""
    networks: Mapping[str, str] = field(default_factory=dict)
    """By node: what NCCL calls the network that it used there."""
    absent: tuple[str, ...] = ()
    """The nodes whose ranks never joined or died, while the others waited."""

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
