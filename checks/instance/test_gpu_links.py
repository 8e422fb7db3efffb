"""NVLinks, NVSwitches and the fabric that they make."""

import pytest

import nodeproof
from nodeproof import Findings, Node, Thresholds
from nodeproof.hardware.nvidia import codes
from nodeproof.hardware.nvidia.facts import Gpu, Gpus
from nodeproof.hardware.nvidia.query import GPUS
from nodeproof.plugin.gpu_findings import report, showing

pytestmark = pytest.mark.gpu

gpus = nodeproof.probe(GPUS)

_SMALLEST_BOARD = 4
"""GPUs on a baseboard. A node with no more may be a slice of a larger one."""


@pytest.mark.nvlink
def test_nvlink_count(node: Node, gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """Each GPU has all of its NVLinks active: the profile's number, or else its model's or its siblings'.
    A PCIe card with no bridge, and a GPU split with MIG, need none.

    Verdicts: `reboot` when a link is down; `inconclusive` when the driver shows no links, or the set-up may be why
    every GPU lacks them
    Thresholds: `nvlink.links`
    Run against: captured output, reconstructed output, a stand-in library over real SSH, simulation
    """
    profile = None if gpus.other_model(thresholds.gpu.model) else thresholds.nvlink.links
    whole = [gpu for gpu in gpus.working if not gpu.mig]
    if profile == 0 or not whole:
        pytest.skip("no NVLinks are expected")
    wired = profile or (len(whole) >= _SMALLEST_BOARD and whole[0].designed_links)
    if wired and not node.host.from_file and not any(gpu.shows("NVLink state") for gpu in whole):
        findings.add("inconclusive", "the driver reports no NVLinks: check the driver, or set nvlink.links = 0")
    showing(gpus, "NVLink state", findings)
    for gpu in whole:
        active, best = gpu.active_links, max(other.active_links for other in whole if other.name == gpu.name)
        expected = profile or gpu.designed_links or (best if active else 0)
        if active >= expected or "NVLink state" in gpu.unread or (gpu.links is None and node.host.from_file):
            continue
        down = [str(link) for link, up in (gpu.links or {}).items() if not up]
        message = f"{active} of {expected} NVLinks are active" + f"; down: {', '.join(down)}" * bool(active and down)
        excuse = _excuse(gpus, gpu, best, has_profile=bool(profile))
        verdict, message = ("inconclusive", f"{message}; {excuse}") if excuse else ("reboot", message)
        report(findings, gpu, verdict, message, threshold="nvlink.links", measured=active, expected=expected)


def _excuse(gpus: Gpus, gpu: Gpu, best: int, *, has_profile: bool) -> str:
    """What in the set-up may have turned links off."""
    size = max(gpus.attached or 0, *(other.index + 1 for other in gpus.devices))
    if not best and gpus.fabric_manager is False and not gpu.beside_grace:
        return "Fabric Manager, which brings them up, is not running"
    if has_profile or not gpu.designed_links or size != len(gpus.devices) or size > _SMALLEST_BOARD:
        return ""
    # A slice of a board loses links on every GPU alike, but for a slice of V100's uneven mesh.
    alike = gpu.active_links == best and (not best or 1 < size < _SMALLEST_BOARD)
    return "on a slice of a baseboard that may be by design: set nvlink.links" * (alike or "V100" in gpu.name)


@pytest.mark.nvlink
def test_nvlink_speed(gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """Every active NVLink runs at the profile's speed, or else at that of the node's fastest.

    Verdicts: `reboot` when one is over a tenth slower
    Thresholds: `nvlink.speed`
    Run against: captured output, reconstructed output, a stand-in library over real SSH, simulation
    """
    profile = None if gpus.other_model(thresholds.gpu.model) else thresholds.nvlink.speed
    shown = showing(gpus, "NVLink speed", findings)
    for gpu in shown:
        expected = profile or max(max(other.link_speeds.values()) for other in shown if other.name == gpu.name)
        speed, link = min((speed, link) for link, speed in gpu.link_speeds.items())
        findings.metric("nvlink.speed", speed, "GB/s", component=gpu.label, better="higher", limit=profile)
        # Drivers differ by 6% in whether they count a link's own overhead.
        if speed < 0.9 * expected:
            message = f"NVLink {link} runs at {speed:g} GB/s, and should at {expected:g}"
            report(findings, gpu, "reboot", message, threshold="nvlink.speed", measured=speed, expected=expected)


@pytest.mark.nvlink
def test_nvlink_errors(node: Node, gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """No NVLink has had to recover, and none has damaged many packets. One reading gives no rate, so it never condemns.

    Verdicts: `monitor` when one has
    Thresholds: `nvlink.errors`
    Run against: reconstructed output, a stand-in library over real SSH, simulation
    """
    if node.host.watched:
        pytest.skip("their rise is judged instead")
    most = thresholds.nvlink.errors
    for gpu in showing(gpus, "NVLink errors", findings):
        for (link, counter), count in gpu.link_errors.items():
            limit = most if counter in codes.LINK_RETRIES else 0
            if limit is not None and count > limit:
                message = f"NVLink {link}'s {counter} counter is at {count}, over the limit of {limit}"
                report(findings, gpu, "monitor", message, threshold="nvlink.errors", measured=count, expected=limit)


@pytest.mark.nvlink
def test_nvlink_topology(gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """In a saved `nvidia-smi topo -m`, no GPU is joined to the others by fewer NVLinks than the rest are.

    Verdicts: `reboot` when one is, or when all have fewer than the profile's number or than any switched board has
    Thresholds: `nvlink.links`
    Run against: captured output
    """
    bonds = [(gpu, list((gpu.peers or {}).values())) for gpu in showing(gpus, "topology", findings)]
    if gpus.nics is not None:
        findings.metric("topology.nics", gpus.nics, "cards")
    linked = [counts for _, counts in bonds if any(counts)]
    widest, fullest = max(map(max, linked), default=0), max(map(sum, linked), default=0)
    all_to_all = all(sum(map(bool, counts)) == len(linked) - 1 for counts in linked)
    expected = thresholds.nvlink.links or 0
    if not expected and all_to_all and len(linked) > _SMALLEST_BOARD:
        expected = next((links for links in codes.SWITCHED_LINKS if links >= widest), widest)
    for gpu, counts in bonds:
        # Bridges join cards in twos or fours and may leave others out. Meshes before A100 are uneven by design.
        belongs = any(counts) or (all_to_all and len(linked) not in (2, 4))
        if counts and (max(counts) < expected or (widest >= 4 and belongs and sum(counts) < fullest)):
            fewest, usual = min(filter(None, counts), default=0), max(expected, widest)
            message = f"{fewest} NVLinks join it to another GPU, and there should be {usual}"
            report(findings, gpu, "reboot", message, threshold="nvlink.links", measured=fewest, expected=usual)


@pytest.mark.nvlink
def test_nvswitch_count(node: Node, thresholds: Thresholds, findings: Findings) -> None:
    """The PCI bus has all of the baseboard's NVSwitches, unless a hypervisor keeps every one of them to itself.

    Verdicts: `reboot` when some are missing; `inconclusive` when there are more than the profile has
    Thresholds: `nvlink.switches`
    Run against: simulation
    """
    expected, found = thresholds.nvlink.switches, [device.address for device in node.host.identity.nvswitches]
    if not expected or not found:
        pytest.skip("the PCI bus shows no NVSwitch" if expected else "no NVSwitch is expected on the PCI bus")
    if len(found) != expected:
        findings.add(
            "reboot" if len(found) < expected else "inconclusive",
            f"{len(found)} of {expected} NVSwitches are on the PCI bus, at {', '.join(found)}",
            threshold="nvlink.switches",
            measured=len(found),
            expected=expected,
        )


@pytest.mark.nvlink
def test_fabric_manager(node: Node, gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """Fabric Manager runs on a node that has NVSwitches. Without it, CUDA does not start.

    Verdicts: `inconclusive` when it is stopped
    Run against: a stand-in library over real SSH, simulation
    """
    # From Blackwell on the switches are not on the PCI bus, and only the GPUs tell of them.
    registering = [gpu for gpu in gpus.working if gpu.fabric and not gpu.beside_grace]
    if not (node.host.identity.nvswitches or thresholds.nvlink.switches or len(registering) > _SMALLEST_BOARD):
        pytest.skip("it has no NVSwitch of its own")
    if gpus.fabric_manager is None:
        pytest.skip("Fabric Manager's state cannot be told, so the GPUs' fabric state decides")
    if not gpus.fabric_manager:
        findings.add("inconclusive", "Fabric Manager is not running: systemctl start nvidia-fabricmanager")


def test_fabric_state(gpus: Gpus, findings: Findings) -> None:
    """From Hopper on, every GPU on an NVSwitch has joined the fabric. Its links stay up even if it has not.

    Verdicts: `reboot` when a GPU failed to join, lags behind its siblings or is marked unhealthy; `inconclusive` when
    none has joined yet or the fabric is set up wrongly; `monitor` when its bandwidth is degraded
    Run against: captured output, a stand-in library over real SSH, simulation
    """
    fabrics = [(gpu, gpu.fabric) for gpu in showing(gpus, "fabric state", findings) if gpu.fabric]
    some_joined = any(fabric.completed and not fabric.failed for _, fabric in fabrics)
    for gpu, fabric in fabrics:
        unmanaged = gpus.fabric_manager is False and not gpu.beside_grace
        if not fabric.completed:
            verdict = "reboot" if some_joined and not unmanaged else "inconclusive"
            message = f"its fabric state is {fabric.state}, and should be Completed: see Fabric Manager's log"
        elif fabric.misconfigured:
            verdict, message = "inconclusive", "the driver says that its fabric is configured wrongly"
        elif fabric.failed:
            verdict, message = (
                "inconclusive" if unmanaged else "reboot",
                f"it failed to join the fabric: {fabric.status}",
            )
        elif fabric.health == "Unhealthy":
            verdict, message = "reboot", "its fabric health is Unhealthy"
        elif fabric.degraded or fabric.health == "Limited Capacity":
            verdict, message = "monitor", "its fabric bandwidth is degraded"
        else:
            continue
        report(findings, gpu, verdict, message, threshold="a working NVLink fabric")
