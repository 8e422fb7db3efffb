"""`--nodes slurm:PARTITION[,PARTITION]`. With no partition, the nodes of all."""

from collections import Counter
from pathlib import Path

from nodeproof.clients import hyperpod, slurm
from nodeproof.clients.slurm import SlurmNode
from nodeproof.inventory.names import check_host
from nodeproof.model.errors import BadInput, nearest
from nodeproof.model.target import LOCAL, Target
from nodeproof.model.text import one_line

_AGAINST = ("DOWN", "DRAIN", "FAIL", "NOT_RESPONDING", "POWERED_DOWN", "INVALID_REG", "REBOOT_ISSUED")


def nodes(selector: str, folder: Path) -> list[Target]:
    listed = slurm.nodes()
    partitions = {partition for node in listed for partition in node.partitions}
    wanted = {name.strip() for name in selector.split(",")} - {""} or partitions
    for name in sorted(wanted - partitions):
        raise BadInput(f"Slurm has no partition with nodes called {name!r}{nearest(name, partitions)}")
    serving = service_nodes(slurm.configuration(), listed)
    # A host name or an address that several nodes share leads to none of them.
    holders = Counter(name for node in listed for name in {node.hostname, node.address})
    targets = []
    for node in listed:
        if wanted.intersection(node.partitions) and node.name not in serving:
            host = check_host(node.hostname if holders[node.hostname] == 1 else node.name)
            address = check_host(node.address) if holders[node.address] == 1 and node.address != host else ""
            if host == LOCAL:
                raise BadInput(f"the host name of the Slurm node {node.name} would mean this machine")
            targets.append(Target(check_host(node.name), host, address=address, standing=_standing(node)))
    return targets


def service_nodes(configuration: dict[str, str], listed: list[SlurmNode]) -> set[str]:
    """Controller and login nodes."""
    addresses = hyperpod.service_addresses()
    logins = {node.name for node in listed if not node.partitions or node.address in addresses}
    return slurm.controllers(configuration, listed) | logins


def _standing(node: SlurmNode) -> str:
    against = "+".join(state for state in _AGAINST if state in node.states)
    return against and one_line(f"Slurm has it as {against}{f': {node.reason}' if node.reason else ''}")
