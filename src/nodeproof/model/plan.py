"""What each runner is about to do, and what its preflight found."""

from dataclasses import dataclass, field

from nodeproof.model.record import Test


@dataclass
class Plan:
    tests: list[Test] = field(default_factory=list)
    deselected: int = 0
    errors: list[str] = field(default_factory=list)
    """Files of checks that could not be collected."""
    obstacles: dict[str, list[str]] = field(default_factory=dict)
    """By node: the tools and rights that it lacks, and whether it is busy."""
    seconds: float = 0
    """The estimate for its slowest node."""
