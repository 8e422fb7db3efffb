"""`--nodes slurm:PARTITION[,PARTITION]`. With no partition, the nodes of all."""

from collections import Counter
from pathlib import Path

from nodeproof.clients import hyperpod, slurm
from nodeproof.clients.slurm import SlurmNode
from nodeproof.inventory.names import check_host, expand, fold, split_list
from nodeproof.inventory.notices import notice
from nodeproof.model.errors import BadInput, nearest
from nodeproof.model.target import LOCAL, Target
from nodeproof.model.text import counted, one_line

_AGAINST = ("DOWN", "DRAIN", "FAIL", "NOT_RESPONDING", "POWERING_UP", "INVALID_REG", "REBOOT_ISSUED")


def nodes(selector: str, folder: Path) -> list[Target]:
    listed = slurm.nodes()
    partitions = {partition for node in listed for partition in node.partitions}
    wanted = {name.strip() for name in selector.split(",")} - {""} or partitions
    for name in sorted(wanted - partitions):
        raise BadInput(f"Slurm has no partition with nodes called {name!r}{nearest(name, partitions)}")
    configuration = slurm.configuration()
    serving = service_nodes(configuration, listed)
    chosen = [node for node in listed if wanted.intersection(node.partitions) and node.name not in serving]
    # A host name or an address that several nodes share leads to none of them.
    holders = Counter(name for node in listed for name in {node.hostname, node.address})
    targets = []
    for node in _powered(chosen, configuration):
        host = check_host(node.hostname if holders[node.hostname] == 1 else node.name)
        address = check_host(node.address) if holders[node.address] == 1 and node.address != host else ""
        if host == LOCAL:
            raise BadInput(f"the host name of the Slurm node {node.name} would mean this machine")
        targets.append(Target(check_host(node.name), host, address=address, standing=_against(node)))
    return targets


def _powered(chosen: list[SlurmNode], configuration: dict[str, str]) -> list[SlurmNode]:
    """A cloud queue lists every name that it could use, with or without a machine behind it."""
    off = [node.name for node in chosen if node.powered_down]
    powered = [node for node in chosen if not node.powered_down]
    if off and not powered:
        raise BadInput(f"Slurm has powered down all of these nodes ({len(off)}): start some with salloc, and run there")
    if off:
        notice(f"left out {counted(len(off), 'node')} that Slurm has powered down: {fold(off)}")
    idle = {node.name for node in powered if {"IDLE", "CLOUD"} <= node.states}
    if idle and (spare := sorted(idle - _kept_up(configuration))):
        notice(f"Slurm may power down idle cloud nodes during a long run, unless it runs inside salloc: {fold(spare)}")
    return powered


def _kept_up(configuration: dict[str, str]) -> set[str]:
    """The nodes that Slurm never powers down. An entry with a count, such as `n[1-8]:4`, promises it of none."""
    entries = split_list(configuration.get("SuspendExcNodes", ""))
    return {name for entry in entries if not set(entry) & set(":(") for name in expand(entry)}


def service_nodes(configuration: dict[str, str], listed: list[SlurmNode]) -> set[str]:
    """Controller and login nodes."""
    addresses = hyperpod.service_addresses()
    logins = {node.name for node in listed if not node.partitions or node.address in addresses}
    return slurm.controllers(configuration, listed) | logins


def _against(node: SlurmNode) -> str:
    against = "+".join(state for state in _AGAINST if state in node.states)
    return against and one_line(f"Slurm has it as {against}{f': {node.reason}' if node.reason else ''}")
