"""What the watch knows of one node."""

from dataclasses import dataclass

from nodeproof.model.record import NodeRecord
from nodeproof.model.target import Target
from nodeproof.watch.faults import Faults


@dataclass
class Standing:
    target: Target
    faults: Faults
    record: NodeRecord | None = None
    """From its last whole pass."""
    judged: float = 0
    """When that pass's reading was made."""
    lessons: int = 0
    """The passes in a row in which its checks asked for a command that had not been run."""
