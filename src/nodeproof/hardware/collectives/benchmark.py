"""What the rounds need of a library's benchmark, and the floors that go with its settings."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from nodeproof.hardware.base import Host
from nodeproof.hardware.collectives.launcher import Launch
from nodeproof.hardware.collectives.placement import Place
from nodeproof.model.command import Command, Result
from nodeproof.model.identity import Identity
from nodeproof.model.trial import Trial
from nodeproof.thresholds.schema import Thresholds
from nodeproof.thresholds.sections.collectives import Collective

_FLOOR_NODES = 4
"""Published figures are for this many nodes, or fewer."""


@dataclass(frozen=True)
class Benchmark:
    name: str
    """Also its section of the thresholds."""
    tool: str
    applies: Callable[[Host], bool]
    ranks: Callable[[Host, Place], int]
    """On each node."""
    streams: Callable[[Host], int]
    """How many times a pair's figure all nodes together should reach. 0 if one does not predict the other."""
    commands: Callable[[Host, Launch], list[Command]]
    """One for each node, or with a launcher, only the first node's."""
    read: Callable[[Host, Launch, Sequence[Result]], Trial]
    """From those commands' results."""
    mark: Callable[[Launch], str] | None = None
    """With a launcher: a NAME=VALUE in the environment of every rank, by which it is found and ended."""

    def settings(self, thresholds: Thresholds) -> Collective:
        settings: Collective = getattr(thresholds, self.name)
        return settings


def bandwidth_floor(thresholds: Thresholds, key: str, nodes: int = 1) -> float | None:
    """The floor under `key` for so many nodes. A shipped one is for all-reduce at the shipped size, and no other."""
    section, _, name = key.partition(".")
    settings = getattr(thresholds, section)
    value: float | None = getattr(settings, name)
    resized = thresholds.set_by_site(f"{section}.{'alone_size' if name == 'alone_busbw' else 'size'}")
    changed = resized or getattr(settings, "collective", "all_reduce") != "all_reduce"
    if value is None or (changed and not thresholds.set_by_site(key)):
        return None
    return scaled(value, settings, nodes)


def scaled(busbw: float, settings: Collective, nodes: int) -> float:
    doublings = math.log2(max(nodes, _FLOOR_NODES) / _FLOOR_NODES)
    return float(busbw * (1 - settings.scaling_loss / 100) ** doublings)


def is_guess(thresholds: Thresholds, key: str) -> bool:
    return key in thresholds.origins and thresholds.origins[key].guess


class Machine(Protocol):
    """A node as a check or a probe sees it."""

    @property
    def hardware(self) -> frozenset[str]: ...
    @property
    def identity(self) -> Identity: ...
    @property
    def thresholds(self) -> Thresholds: ...


def gpu_count(node: Machine) -> int:
    """How many GPUs it should have, and so its ranks."""
    return node.thresholds.gpu.count or node.identity.gpu_files or len(node.identity.gpus) or 1


def has_rdma(node: Machine) -> bool:
    """Whether its collectives should use RDMA. The smaller GPU types are often launched without their EFA."""
    return "infiniband" in node.hardware or bool(node.identity.efas) or {"efa", "nvlink"} <= node.hardware
