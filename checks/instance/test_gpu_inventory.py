"""That the driver answers, and that every GPU is there and whole."""

import pytest

import nodeproof
from nodeproof import Findings, Node, Thresholds
from nodeproof.fleet.profiles import LIKE_NODES, PCI_BUS
from nodeproof.hardware.nvidia import codes
from nodeproof.hardware.nvidia.facts import Gpus
from nodeproof.hardware.nvidia.query import GPUS
from nodeproof.plugin.gpu_findings import report, showing

pytestmark = pytest.mark.gpu

gpus = nodeproof.probe(GPUS)


def test_gpu_driver(gpus: Gpus, findings: Findings) -> None:
    """The NVIDIA driver answers, and reaches every GPU that it lists.

    Verdicts: `reboot` when a GPU is lost or shows ERR!; `inconclusive` when the driver is dead or hung, or its
    report is cut off; `monitor` when a GPU's InfoROM is corrupt or its fan cannot be read
    Run against: captured output, reconstructed output, a stand-in library over real SSH, simulation
    """
    for gap in gpus.gaps:
        findings.add("inconclusive", gap)
    if not gpus.devices and not gpus.gaps:
        findings.add("inconclusive", "the driver lists no GPU")
    for gpu in gpus.devices:
        if gpu.serial or gpu.pci:
            findings.part(gpu.label, gpu.serial, gpu.pci)
        if gpu.lost:
            report(findings, gpu, "reboot", f"the driver lists it but cannot reach it: {gpu.lost}")
        for warning in gpu.warnings:
            report(findings, gpu, "monitor", warning)
    if gpus.driver:
        findings.version("NVIDIA driver", gpus.driver)
    if vbios := sorted({gpu.vbios for gpu in gpus.devices if gpu.vbios}):
        findings.version("VBIOS", ", ".join(vbios))


def test_gpu_count(node: Node, gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """The driver has as many working GPUs as the node should, and they are of the profile's model.

    Verdicts: `reboot` when a GPU is missing; `inconclusive` when the set-up hides it (a cgroup, a container, another
    driver), or when the model or a surplus shows that the profile is wrong
    Thresholds: `gpu.count`, `gpu.model`
    Run against: captured output, a stand-in library over real SSH, simulation
    """
    expected, model = thresholds.gpu.count, thresholds.gpu.model
    if expected is None or gpus.attached is None:
        pytest.skip("no number of GPUs is expected" if expected is None else "the output may leave GPUs out")
    count = gpus.attached - (len(gpus.devices) - len(gpus.working))
    verdict, cause = "inconclusive", ""
    if other := gpus.other_model(model):
        cause = f"the model is {other}, not {model}, so the profile is wrong: correct --instance-type or gpu.model"
    elif count > expected and thresholds.source("gpu.count") not in (PCI_BUS, LIKE_NODES):
        cause = "the profile is wrong: correct --instance-type or gpu.count"
    elif count < expected:
        verdict, cause = _shortfall(node, gpus, count, expected)
    if cause:
        message = f"{count} of {expected} GPUs: {cause}"
        findings.add(verdict, message, threshold="gpu.count", measured=count, expected=expected)


def _shortfall(node: Node, gpus: Gpus, count: int, expected: int) -> tuple[str, str]:
    """The verdict, and the cause as far as the PCI bus tells it."""
    identity = node.host.identity
    bus, missing = identity.gpus, expected - count
    taken = [device for device in bus if device.driver in ("vfio-pci", "nouveau")]
    known = {gpu.pci for gpu in gpus.working}
    unclaimed = "" if "" in known else ", ".join(device.address for device in bus if device.address not in known)
    if lost := ", ".join(gpu.label for gpu in gpus.devices if gpu.lost):
        return "reboot", f"the driver cannot reach {lost}" + f", at {unclaimed} on the PCI bus" * bool(unclaimed)
    if 0 < len(bus) < expected:
        return "reboot", f"the PCI bus has only {len(bus)}, at {', '.join(device.address for device in bus)}"
    if gpus.denied and gpus.denied + len(taken) >= missing:
        return "inconclusive", f"this session may not open {gpus.denied} of them: run outside the job's device cgroup"
    if identity.contained and 0 < identity.gpu_files < len(bus):
        return "inconclusive", f"this container was given {identity.gpu_files} of them: run on the host"
    if len(taken) >= missing:
        return "inconclusive", ", ".join(f"{device.address} is bound to {device.driver}" for device in taken)
    if not count and not bus and node.thresholds.source("gpu.count") == LIKE_NODES:
        return "inconclusive", "only like nodes suggest that it should have any: set gpu.count for it"
    if not count and (len(bus) > 1 or node.host.from_file):
        return "inconclusive", "GPUs do not fail all at once: check that the driver suits them"
    return "reboot", f"the driver lacks {unclaimed}, which the PCI bus has" if unclaimed else "the driver lists no more"


def test_recovery_action(gpus: Gpus, findings: Findings) -> None:
    """The driver asks for no reset, drain or reboot of any GPU.

    Verdicts: `reboot` when it asks for one; `monitor` when it asks for the IMEX domain to be recovered
    Run against: captured output, a stand-in library over real SSH, simulation
    """
    for gpu in showing(gpus, "recovery action", findings):
        if gpu.recovery_action and gpu.recovery_action != "None":
            message = f"the driver's recovery action is {gpu.recovery_action}, and should be None"
            report(findings, gpu, codes.recovery_verdict(gpu.recovery_action), message)


def test_mig(node: Node, gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """No GPU is split with MIG, which hides its row remapping and takes its NVLinks from jobs.

    Verdicts: `inconclusive` when MIG is on and `gpu.mig` does not allow it; in a saved file it is only noted
    Thresholds: `gpu.mig`
    Run against: captured output, simulation
    """
    for gpu in showing(gpus, "MIG mode", findings):
        if gpu.mig and (thresholds.gpu.mig or node.host.from_file):
            report(findings, gpu, "healthy", "MIG is on, so its NVLinks and row remapping may not be shown")
        elif gpu.mig:
            report(findings, gpu, "inconclusive", "MIG is on: turn it off, or set gpu.mig = true")
