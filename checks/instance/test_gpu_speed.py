"""What makes a working GPU slow: heat, power and its PCIe link."""

import pytest

import nodeproof
from nodeproof import Findings, Node, Thresholds
from nodeproof.hardware.nvidia import codes
from nodeproof.hardware.nvidia.facts import Gpus
from nodeproof.hardware.nvidia.query import GPUS
from nodeproof.plugin.gpu_findings import report, showing

pytestmark = pytest.mark.gpu

gpus = nodeproof.probe(GPUS)


def test_gpu_slowdown(gpus: Gpus, findings: Findings) -> None:
    """Neither heat nor the power supply holds a GPU's clocks down. Idling and the power cap are normal.

    Verdicts: `reboot` when the power brake or the hardware's thermal slowdown is on; `monitor` when the driver slows
    it for heat, or the hardware slows it and gives no cause
    Run against: captured output, a stand-in library over real SSH, simulation
    """
    for gpu in showing(gpus, "slowdown", findings):
        if gpu.slowdowns:
            verdict = max(codes.SLOWDOWNS[cause] for cause in gpu.slowdowns)
            # With a threshold named, the same on most nodes is put down to the room's power or cooling.
            message = f"its clocks are held down by: {', '.join(sorted(gpu.slowdowns))}"
            report(findings, gpu, verdict, message, threshold="full GPU clocks")


def test_gpu_temperature(gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """Each GPU and its memory are below their highest operating temperatures.

    Verdicts: `monitor` when either is not
    Thresholds: `gpu.temperature`
    Run against: captured output, a stand-in library over real SSH, simulation
    """
    for gpu in showing(gpus, "temperature", findings):
        core = gpu.temperature or 0
        own = gpu.temperature_limit if gpu.temperature_margin is None else core + gpu.temperature_margin
        limit = own or thresholds.gpu.temperature
        # Not compared across nodes: it depends on the job that is running.
        findings.metric("gpu.temperature", core, "C", component=gpu.label, limit=limit)
        for what, degrees, most in (
            ("it", core, limit),
            ("its memory", gpu.memory_temperature, gpu.memory_temperature_limit),
        ):
            if degrees and most and degrees >= most:
                message = f"{what} is at {degrees} C, and should be below {most} C"
                report(findings, gpu, "monitor", message, threshold="gpu.temperature", measured=degrees, expected=most)


def test_gpu_pcie(node: Node, gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """Each GPU's PCIe link is as wide as those of its like in the node, and seldom has to send a packet again.

    Verdicts: `reboot` when a baseboard GPU has a narrow link while it computes; `monitor` when a link is narrow at
    rest or on a PCIe card, slow while it computes, or replays often
    Thresholds: `gpu.pcie_replays`
    Run against: captured output, a stand-in library over real SSH, simulation
    """
    shown, rate = showing(gpus, "PCIe link", findings), thresholds.gpu.pcie_replays
    # Training the link at boot causes a hundred replays or two, so they are spread over an hour at least.
    minutes = max(node.host.identity.uptime / 60, 60)
    for gpu in shown:
        # A card may sit in a narrow slot by design, and a Grace CPU reaches its GPUs by other means.
        wired_in_full = bool(gpu.designed_links) and not gpu.beside_grace
        if gpu.pcie_width:
            width, most = gpu.pcie_width
            widest = max(other.pcie_width[0] for other in shown if other.pcie_width and other.name == gpu.name)
            expected = max(most, widest) if wired_in_full else min(most, widest)
            if width < expected:
                verdict = "reboot" if wired_in_full and gpu.processes else "monitor"
                message = f"its PCIe link is x{width}, and should be x{expected}"
                report(findings, gpu, verdict, message, threshold="full PCIe width", measured=width, expected=expected)
        if wired_in_full and gpu.processes and gpu.pcie_generation and gpu.pcie_generation[0] < gpu.pcie_generation[1]:
            report(findings, gpu, "monitor", "its PCIe link runs at generation {} of {}".format(*gpu.pcie_generation))
        if rate is not None and gpu.pcie_replays and (seen := gpu.pcie_replays / minutes) > rate:
            message = f"{gpu.pcie_replays} PCIe replays since its last reset, and at most {rate:g} a minute are normal"
            report(findings, gpu, "monitor", message, threshold="gpu.pcie_replays", measured=seen, expected=rate)
