"""CPUs, memory and clocks that differ from node to node."""

import statistics
from collections import defaultdict
from collections.abc import Hashable

import pytest

from nodeproof import Findings, Node
from nodeproof.fleet.profiles import majority

FEWEST = 3


def _make(node: Node) -> Hashable:
    """The kind of a node with no profile holds its CPU count, which would hide a difference in that."""
    host = node.host
    accelerators = tuple(device.device for device in host.identity.gpus + host.identity.neurons)
    return (host.instance_type, accelerators) if accelerators and host.kind != host.instance_type else host.kind


@pytest.fixture(scope="session")
def usual_sizes(nodes: list[Node]) -> dict[Hashable, tuple[int, float]]:
    """The CPUs and memory of most nodes of each make."""
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    for node in nodes:
        alike[_make(node)].append(node)
    return {
        make: (
            majority(node.host.identity.cpus for node in group) or 0,
            statistics.median_low(node.host.identity.memory_gib for node in group),
        )
        for make, group in alike.items()
        if len(group) >= FEWEST
    }


@pytest.fixture(scope="session")
def fleet_clock(nodes: list[Node]) -> tuple[float, float] | None:
    """The least and the most by which the fleet's median clock is ahead of the runner's."""
    if len(nodes) < FEWEST:
        return None
    least, most = zip(*(node.host.identity.clock_ahead for node in nodes), strict=True)
    return statistics.median(least), statistics.median(most)


def test_host_size(node: Node, usual_sizes: dict[Hashable, tuple[int, float]], findings: Findings) -> None:
    """The node has as many CPUs and as much memory as most like nodes. This shows even one missing memory module.

    Verdicts: `monitor` when it has less
    Thresholds: `host.memory_spread`
    Run against: simulation
    """
    if _make(node) not in usual_sizes:
        pytest.skip(f"there are fewer than {FEWEST} like nodes to compare")
    identity, (cpus, memory) = node.host.identity, usual_sizes[_make(node)]
    if identity.cpus < cpus:
        findings.add("monitor", f"{identity.cpus} CPUs are online, but {cpus} on most like nodes")
    # On a small machine, room for a crash kernel alone is a few percent.
    if memory - identity.memory_gib > max(1, memory * node.thresholds.host.memory_spread / 100):
        message = f"the kernel sees {identity.memory_gib:g} GiB of memory, but {memory:g} GiB on most like nodes"
        findings.add("monitor", message, threshold="host.memory_spread", measured=identity.memory_gib, expected=memory)


def test_clock(node: Node, fleet_clock: tuple[float, float] | None, findings: Findings) -> None:
    """The node's clock agrees with the fleet's, or with the runner's if there are fewer than three nodes.

    Verdicts: `monitor` when it is off by more than the limit, whatever time the question took
    Thresholds: `host.clock_skew`
    Run against: a stand-in clock over real SSH, simulation
    """
    (least, most), (low, high) = node.host.identity.clock_ahead, fleet_clock or (0, 0)
    ahead, behind, limit = least - high, low - most, node.thresholds.host.clock_skew
    if (skew := max(ahead, behind)) > limit:
        message = (
            f"its clock is at least {skew:.0f} s {'ahead of' if ahead > behind else 'behind'} "
            f"the {'fleet' if fleet_clock else 'runner'}'s; the limit is {limit:g} s"
        )
        findings.add("monitor", message, threshold="host.clock_skew", measured=skew, expected=limit)
