"""How many network cards most like nodes have on their PCI bus."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from nodeproof.fleet.profiles import majority
from nodeproof.hardware.base import Host
from nodeproof.hardware.rdma.facts import VIRTUAL_MODELS
from nodeproof.model.identity import Identity

_FEWEST_NODES = 3
_VIRTUAL_IDS = {f"{model:04x}" for model in VIRTUAL_MODELS}


def usual_counts(hosts: Iterable[Host], count: Callable[[Identity], int]) -> dict[str, int]:
    """By kind of node. A kind with too few nodes, or with no majority, is left out."""
    counts: dict[str, list[int]] = defaultdict(list)
    for host in hosts:
        if not (host.unreachable or host.from_file):
            counts[host.kind].append(count(host.identity))
    return {kind: usual for kind, own in counts.items() if len(own) >= _FEWEST_NODES and (usual := majority(own))}


def connectx_functions(identity: Identity) -> int:
    """Virtual functions come and go, so they count only in a guest whose InfiniBand ports they are."""
    physical = [device for device in identity.connectx if device.device not in _VIRTUAL_IDS]
    return len(physical) or sum(device.kind == "0207" for device in identity.connectx)
