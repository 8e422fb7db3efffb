"""What the prolog asks of a run of the checks, and what it gets back. `cli/local.py` makes the run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nodeproof.model.record import NodeRecord
from nodeproof.prolog.settings import Settings

if TYPE_CHECKING:
    from nodeproof.hardware.nvidia.facts import Gpus


@dataclass(frozen=True)
class Order:
    node: str
    settings: Settings
    deadline: float
    """By `time.monotonic`."""
    gpus: tuple[str, ...] = ()
    """The UUIDs of the GPUs to diagnose. With none, the passive checks run."""


@dataclass(frozen=True)
class Examined:
    node: NodeRecord
    gpus: "Gpus | None"
    """As the passive checks saw them."""
    stopped: bool = False


Examine = Callable[[Order], Examined]
