"""Which versions like nodes have of each thing, and which node differs from the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nodeproof.hardware.base import Host


class Difference(NamedTuple):
    own: str
    """Empty if the node lacks the thing, like `usual` if the others do."""
    usual: str
    having: int
    """How many like nodes have the usual version."""
    among: int


class Census:
    def __init__(self, hosts: Iterable[Host], versions: Mapping[str, Mapping[str, str]]) -> None:
        """`versions` holds each node's, by what they are of. A node is compared only on the keys that it has."""
        self._versions = versions
        self._counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for host in hosts:
            for what, version in versions.get(host.name, {}).items():
                self._counts[host.kind, what][version] += 1

    def comparable(self, host: Host) -> list[str]:
        """The things that were read on this node and on a like one, and that at least one of them has."""
        counts = {what: self._counts[host.kind, what] for what in self._versions.get(host.name, {})}
        return [what for what, found in counts.items() if found.total() > 1 and any(found)]

    def difference(self, host: Host, what: str) -> Difference | None:
        """None if the node's version is commoner than any other. In a tie, both sides differ."""
        own, counts = self._versions[host.name][what], self._counts[host.kind, what]
        others = [(count, version) for version, count in counts.items() if version != own]
        count, usual = max(others, default=(0, ""))
        return Difference(own, usual, count, counts.total()) if count >= counts[own] else None
