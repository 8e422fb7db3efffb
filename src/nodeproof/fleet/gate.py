"""Whether a run as a whole passes."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction

from msgspec import Struct

from nodeproof.model.errors import BadInput
from nodeproof.model.record import GateResult, NodeRecord
from nodeproof.model.text import counted
from nodeproof.model.verdict import Verdict


class Gate(Struct, frozen=True):
    accept: str = "100%"
    """The share or number of nodes that must be accepted."""
    expect_nodes: int = 0
    fail_on: Verdict = Verdict.INCONCLUSIVE

    def __post_init__(self) -> None:
        match = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,6})?)%|([0-9]{1,9})", self.accept)
        if not match or not (0 < float(match[1]) <= 100 if match[1] else int(match[2]) > 0):
            raise BadInput(f"--accept takes a share such as 98% or a number of nodes, not {self.accept!r}")
        if self.expect_nodes < 0:
            raise BadInput(f"--expect-nodes takes a number of nodes, not {self.expect_nodes}")

    def admits(self, verdict: Verdict) -> bool:
        return verdict < self.fail_on

    def decide(self, nodes: Sequence[NodeRecord], stopped: str, failed_as_a_whole: Sequence[str] = ()) -> GateResult:
        accepted = sum(self.admits(node.verdict) for node in nodes)
        share = self.accept.endswith("%")
        needed = math.ceil(Fraction(self.accept[:-1]) * len(nodes) / 100) if share else int(self.accept)
        reason = f"{accepted} of {counted(len(nodes), 'node')} accepted"
        if stopped:
            return GateResult(passed=False, reason=f"{reason}; {stopped}")
        if failed_as_a_whole:
            return GateResult(
                passed=False, reason=f"{reason}; the fleet as a whole failed {', '.join(failed_as_a_whole)}"
            )
        if len(nodes) < self.expect_nodes:
            return GateResult(passed=False, reason=f"{reason}, but {self.expect_nodes} were expected")
        if needed != len(nodes):
            reason += f"; {needed} needed"
        return GateResult(passed=accepted >= needed, reason=reason)
