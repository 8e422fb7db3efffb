"""Software that differs from node to node."""

from collections import Counter, defaultdict

import pytest

from nodeproof import Findings, Node
from nodeproof.engine.node import gather_all
from nodeproof.tools.nvidia.query import GPUS


class Versions:
    """One piece of software across the fleet. Only like nodes are compared."""

    def __init__(self, what: str, nodes: list[Node], found: dict[str, str]) -> None:
        self.what, self.found = what, found
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        for node in nodes:
            if found.get(node.name):
                self.counts[node.host.kind][found[node.name]] += 1

    def compare(self, node: Node, findings: Findings) -> None:
        own, counts = self.found.get(node.name), self.counts[node.host.kind]
        if not own or counts.total() < 2:
            pytest.skip(
                f"there is no like node's {self.what} to compare with" if own else f"its {self.what} is unknown"
            )
        others = [(version, count) for version, count in counts.most_common() if version != own]
        if others and others[0][1] >= counts[own]:
            usual, count = others[0]
            findings.add(
                "monitor",
                f"its {self.what} is {own}, but {count} of {counts.total()} like nodes have {usual}",
            )


@pytest.fixture(scope="session")
def kernels(nodes: list[Node]) -> Versions:
    return Versions("kernel", nodes, {node.name: node.host.identity.kernel for node in nodes})


@pytest.fixture(scope="session")
def drivers(nodes: list[Node]) -> Versions:
    gpus = gather_all((node for node in nodes if "gpu" in node.host.hardware), GPUS)
    return Versions("NVIDIA driver", nodes, {name: facts.driver for name, facts in gpus.items()})


def test_kernel_version(node: Node, kernels: Versions, findings: Findings) -> None:
    """The node runs the same kernel as most like nodes."""
    kernels.compare(node, findings)


@pytest.mark.gpu
def test_driver_version(node: Node, drivers: Versions, findings: Findings) -> None:
    """The node runs the same NVIDIA driver as most like nodes."""
    drivers.compare(node, findings)
