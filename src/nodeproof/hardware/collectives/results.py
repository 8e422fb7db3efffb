"""What the rounds between nodes showed, as the checks get it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from nodeproof.model.part import Part
from nodeproof.model.trial import State, Trial


@dataclass(frozen=True)
class BadRail:
    """One GPU's path to a partner, which was slow or failed."""

    text: str
    """Such as "mlx5_3, port 1, to sim-0012: 11 of 46 GB/s"."""
    gpu: int
    part: Part | None
    share: float
    """Of the speed that was expected."""
    by_hand: str


@dataclass(frozen=True, kw_only=True)
class Pairing:
    """What the pair rounds show of one node. All speeds are bus bandwidths in GB/s."""

    node: str
    library: str
    """`nccl` or `nccom`, which is also its section of the thresholds."""
    state: State | Literal["absent"] = "absent"
    obstacle: str = ""
    """Why it is `absent`."""
    usable: bool = False
    fault: str = ""
    """The worst ending with a proven partner, or `slow`."""
    trials: Sequence[Trial] = ()
    witnesses: int = 0
    """How many of its partners were proven."""
    busbw: float | None = None
    usual: float = 0
    """Of a healthy pair. 0 if no pair ran well."""
    least: float = 0
    """What a pair must reach not to be slow."""
    floor: float | None = None
    group: str = ""
    network: str = ""
    usual_network: str = ""
    """NCCL's names for the plugin that it used, and that most like nodes used. With an even split, none is usual."""
    cards: Mapping[str, float] = field(default_factory=dict)
    """The speed of each card that carried a rail."""
    bad_rails: Sequence[BadRail] = ()
    """Those to which its fault can be traced."""
    slow_everywhere: Sequence[BadRail] = ()
    """The rails that are slower than its others, with its partners' too."""
    stand_in: str = ""
    """Why our own ranks ran in place of nccl-tests, if they did."""
    by_hand: str = ""
    judged: bool = False
    """Another check has already given a verdict on this fault."""


@dataclass(frozen=True, kw_only=True)
class Together:
    """The like nodes that passed in pairs, in one collective."""

    name: str
    """Their kind, or their NVLink domain."""
    left_out: Mapping[str, str]
    """The nodes that took no part and that no check has judged for it, each with the reason."""
    trial: Trial | None = None
    """None if fewer than two could take part."""
    floor: float = 0
    threshold: str = ""
    """Where the floor comes from."""
    passed: bool = False
    suspects: Sequence[str] = ()
    """If it failed: those without which the rest pass. All, if that cannot be told; none, if a repeat passed."""
    suspects_named: str = ""
    """As groups and ranges of nodes."""
    search: Sequence[str] = ()
    """A line for each further run."""
