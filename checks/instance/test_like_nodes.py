"""What a node lacks that like nodes have, where no check of that hardware would say so."""

from nodeproof import Findings, Node, NotApplicable, Part
from nodeproof.hardware import Identity, counted

FEWEST = 3


def test_like_nodes(node: Node, findings: Findings) -> None:
    """Like nodes agree on how many accelerators, NVSwitches and EFA devices the node should have.

    Run against: a stand-in sysfs over real SSH, simulation
    Codes:
        parts.disputed (inconclusive): Some like nodes have a part that this one lacks, but too few to decide. Look at
            the node, or give the right count in a thresholds file.
    """
    peers, thresholds = node.identity.peers, node.thresholds
    if not node.hardware and not peers.disputed:
        raise NotApplicable("it has no accelerator and no fabric")
    lacking = Identity(pci=peers.disputed)
    for noun, key, devices in (
        ("GPU", "gpu.count", lacking.gpus),
        ("NVSwitch", "nvlink.switches", lacking.nvswitches),
        ("Neuron device", "neuron.devices", lacking.neurons),
        ("EFA device", "efa.count", lacking.efas if thresholds.efa.most is None else []),
    ):
        if devices and key not in peers.stated:
            places = ", ".join(device.address for device in devices if device.address)
            message = (
                f"some like nodes have {len(devices)} more of this part: {noun}{f', at {places}' if places else ''}. "
                f"Too few nodes agree to say which is right: look at the node, or set {key}"
            )
            part = Part(noun, pci=devices[0].address)
            findings.add(
                "inconclusive", message, code="parts.disputed", kind="untested", part=part, reproduce="lspci -nn"
            )
    if peers.count + 1 < FEWEST and not peers.stated:
        findings.untested(
            f"whether a part is missing, as it has no profile and {counted(peers.count, 'like node')}: test "
            f"{FEWEST} or more together, or give it a profile from `nodeproof baseline`"
        )


def test_disk_count(node: Node, findings: Findings) -> None:
    """The node has as many local disks as its profile or most like nodes. A cloud's volumes do not count.

    Thresholds: `host.disks`
    Run against: a stand-in sysfs over real SSH, simulation
    Codes:
        disk.missing (monitor): A local disk is gone. Check `lsblk` and the BMC.
    """
    disks, expected = node.identity.disks, node.thresholds.host.disks
    if expected is None:
        raise NotApplicable("no number of disks is expected")
    if disks is None:
        findings.untested("its disks, which discovery did not list")
    elif len(disks) < expected:
        findings.add(
            "monitor",
            f"it has {len(disks)} of {counted(expected, 'local disk')}: {', '.join(disks) or 'none'}",
            code="disk.missing",
            part=Part("", kind="disk"),
            threshold="host.disks",
            measured=len(disks),
            expected=expected,
            reproduce="lsblk -d -o NAME,MODEL,SERIAL,SIZE",
        )
