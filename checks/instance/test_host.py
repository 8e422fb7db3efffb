"""The machine around the accelerators."""

import pytest

import nodeproof
from nodeproof import Findings, Node, Thresholds
from nodeproof.hardware.host.disks import DISKS, FileSystem
from nodeproof.model.errors import Untested
from nodeproof.model.identity import Identity

disks = nodeproof.probe(DISKS)


def test_cpu_count(node: Node, findings: Findings) -> None:
    """As many CPUs are online as the profile has, or half as many with hyper-threading off.

    Verdicts: `monitor` when some are missing
    Thresholds: `host.cpus`
    Run against: a real machine over real SSH, simulation
    """
    expected = node.thresholds.host.cpus
    if expected is None:
        pytest.skip("no number of CPUs is expected")
    cpus = _identity(node).cpus
    message = f"{cpus} of {expected} CPUs are online"
    if _is_a_slice(node, "host.cpus"):
        findings.add("healthy", f"{message}: with so little memory too, this is a guest on part of such a machine")
    elif cpus * 2 == expected and not node.thresholds.set_by_site("host.cpus"):
        findings.add("healthy", f"{message}, as with hyper-threading off")
    elif cpus < expected:
        findings.add("monitor", message, threshold="host.cpus", measured=cpus, expected=expected)


def test_memory_size(node: Node, findings: Findings) -> None:
    """The kernel sees the profile's memory, but for what firmware and the kernel keep for themselves.

    Verdicts: `reboot` when more is missing
    Thresholds: `host.memory`, `host.memory_reserved`
    Run against: a real machine over real SSH, simulation
    """
    host = node.thresholds.host
    if host.memory is None:
        pytest.skip("no amount of memory is expected")
    memory, least = _identity(node).memory_gib, host.memory * (1 - host.memory_reserved / 100)
    message = f"the kernel sees {memory:g} GiB of memory, of {host.memory:g} GiB"
    if _is_a_slice(node, "host.memory"):
        findings.add("healthy", f"{message}: with so few CPUs too, this is a guest on part of such a machine")
    elif memory < least:
        message = f"{message}; at least {least:.0f} are expected"
        findings.add("reboot", message, threshold="host.memory", measured=memory, expected=host.memory)


def test_disks(disks: list[FileSystem], thresholds: Thresholds, findings: Findings) -> None:
    """Each local file system that is meant for writing can be written, and has room.

    Verdicts: `reboot` when the kernel has stopped one after an error; `inconclusive` when one does not answer, is
    mounted read-only against /etc/fstab, or is needed by every job and full; `monitor` when one is nearly full
    Thresholds: `host.disk_used`
    Run against: a real machine over real SSH, simulation
    """
    if not disks:
        pytest.skip("it has no local file system")
    limit = thresholds.host.disk_used
    for disk in disks:
        space, part = disk.space, f"{disk.path} ({disk.device})"
        if disk.stopped or disk.error == "Input/output error":
            findings.add("reboot", "it is mounted for writing, but the kernel has stopped it", component=part)
        elif disk.read_only:
            if disk.meant_for_writing:
                findings.add("inconclusive", "it is read-only, though /etc/fstab does not say so", component=part)
        elif space is None:
            if disk.error:
                findings.add("healthy", f"its free space is not known: {disk.error}", component=part)
            else:
                findings.add("inconclusive", "it did not say in time how full it is", component=part)
        elif disk.needed_by_jobs and (space.free < 2**20 or space.inodes_used >= 100):
            lacks = "inodes" if space.inodes_used >= 100 else "space"
            findings.add("inconclusive", f"it is full, with no {lacks} left: clear it", component=part)
        elif (used := max(space.used, space.inodes_used)) > limit:
            what = f"space is used, leaving {space.free / 2**30:.1f} GiB" if used == space.used else "inodes are used"
            message = f"{used:.0f}% of its {what}; the limit is {limit:g}%"
            findings.add("monitor", message, component=part, threshold="host.disk_used", measured=used, expected=limit)


def _identity(node: Node) -> Identity:
    identity = node.host.identity
    if not (identity.cpus and identity.memory_gib):
        raise Untested(node.host.unreachable or "/proc does not show the node's CPUs and memory")
    return identity


def _is_a_slice(node: Node, key: str) -> bool:
    """No fault takes away most of both. A figure that the site gave is held to all the same."""
    identity, host = node.host.identity, node.thresholds.host
    if host.cpus is None or host.memory is None or node.thresholds.set_by_site(key):
        return False
    return identity.cpus < host.cpus / 2 and identity.memory_gib < host.memory / 2
