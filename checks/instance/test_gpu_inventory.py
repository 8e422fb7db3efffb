"""That the driver answers, and that every GPU is there and whole."""

from dataclasses import replace

import pytest

import nodeproof
from nodeproof import Findings, Node, NotApplicable, Part, Thresholds, Verdict
from nodeproof.hardware.nvidia import GPUS, Gpus

pytestmark = pytest.mark.gpu

gpus = nodeproof.probe(GPUS)


@pytest.mark.examines("gpu")
def test_gpu_driver(node: Node, gpus: Gpus, findings: Findings) -> None:
    """The NVIDIA driver answers, and reaches every GPU that it lists.

    Run against: captured output, reconstructed output, a stand-in library over real SSH, simulation
    Codes:
        gpu.lost (reboot): The driver lists a GPU but cannot reach it, or nvidia-smi shows ERR! for it.
        gpu.inforom (monitor): A GPU's InfoROM is corrupt. The vendor can flash it again.
        gpu.fan (monitor): A GPU's fan cannot be read.
        gpu.unlisted (inconclusive): The driver's report leaves GPUs out, or is cut off.
        gpu.unreadable (inconclusive): One reading of a GPU failed. See `nvidia-smi -q` and the kernel log.
        driver.not-loaded (inconclusive): The NVIDIA driver or its library is missing, or does not start.
        driver.mismatch (inconclusive): The NVIDIA driver and its library differ in version. Reload the driver.
        driver.denied (inconclusive): This user or session may not open the GPUs.
        driver.hung (inconclusive): The NVIDIA driver does not answer. Reboot the node, and test it again.
    """
    for gap in gpus.gaps or ([] if gpus.devices else ["the driver lists no GPU: see the kernel log"]):
        findings.add("inconclusive", gap, code="gpu.unlisted", kind="untested")
    for gpu in gpus.devices:
        findings.examined(gpu.part)
        if gpu.lost:
            # NVML tells nothing of a lost GPU, but it may be the only one on the bus that NVML does not name.
            absent = _absent(node, gpus)
            lost = replace(gpu, pci=absent[0]) if len(absent) == 1 and not gpu.pci else gpu
            message = lost.identify(f"the driver lists it but cannot reach it: {gpu.lost}")
            findings.add(
                "reboot", message, code="gpu.lost", kind="event", part=lost.part, evidence=gpu.lost, transient=True
            )
        for code, warning in gpu.warnings.items():
            findings.add("monitor", gpu.identify(warning), code=code, kind="event", part=gpu.part)
    if gpus.driver:
        findings.version("NVIDIA driver", gpus.driver)
    if vbios := sorted({gpu.vbios for gpu in gpus.devices if gpu.vbios}):
        findings.version("VBIOS", ", ".join(vbios))
    if location := next((gpu.location for gpu in gpus.devices if gpu.location), "") or gpus.domain:
        findings.location(location, group=f"NVLink domain {gpus.domain}" if gpus.domain else "")


def test_gpu_count(node: Node, gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """The driver has as many working GPUs as the node should, and they are of the profile's model.

    Thresholds: `gpu.count`, `gpu.model`
    Run against: captured output, a stand-in library over real SSH, simulation
    Codes:
        gpu.missing (reboot): A GPU is gone from the PCI bus or the driver. If it stays gone, reseat or replace it.
        gpu.hidden (inconclusive): A cgroup, a container or another driver hides a GPU.
        gpu.wrong-profile (inconclusive): The model, or a surplus of GPUs, shows that the profile is wrong.
    """
    expected, model = thresholds.gpu.count, thresholds.gpu.model
    if expected is None or gpus.attached is None:
        findings.untested("no number of GPUs is expected" if expected is None else "the output may leave GPUs out")
        raise NotApplicable("the GPUs cannot be counted")
    count = gpus.attached - (len(gpus.devices) - len(gpus.working))
    absent, bus = _absent(node, gpus) if count < expected else [], node.identity.gpus
    verdict, code = Verdict.INCONCLUSIVE, "gpu.wrong-profile"
    if other := gpus.other_model(model):
        cause = f"the model is {other}, not {model}, so the profile is wrong: correct --instance-type or gpu.model"
    elif count > expected and _has_profile(thresholds):
        cause = "the profile is wrong: correct --instance-type or gpu.count"
    elif count < expected:
        verdict, cause = _shortfall(node, gpus, count, expected, ", ".join(absent))
        code = "gpu.missing" if verdict.condemns else "gpu.hidden"
    else:
        return
    findings.add(
        verdict,
        f"{count} of {expected} GPUs: {cause}",
        code=code,
        part=Part("", pci=absent[0] if len(absent) == 1 else "", kind="gpu"),
        # A driver may still be starting, but the PCI bus is final.
        evidence=[f"GPU at {device.address}" for device in bus] if len(bus) < expected else (),
        reproduce="nvidia-smi -L; lspci -D -d 10de:",
        threshold="gpu.count",
        measured=count,
        expected=expected,
    )


def _has_profile(thresholds: Thresholds) -> bool:
    """Without one, the number of GPUs comes from the PCI bus of the node or of its peers."""
    return bool(thresholds.gpu.model) or thresholds.set_by_site("gpu.count")


def _absent(node: Node, gpus: Gpus) -> list[str]:
    """The addresses at which the PCI bus, or that of like nodes, has a GPU that the driver lacks."""
    known = {gpu.pci for gpu in gpus.working}
    usual = [device for device in node.identity.peers.absent if (device.vendor, device.kind[:2]) == ("10de", "03")]
    addresses = [device.address for device in (*node.identity.gpus, *usual) if device.address]
    return [] if "" in known else [address for address in addresses if address not in known]


def _shortfall(node: Node, gpus: Gpus, count: int, expected: int, absent: str) -> tuple[Verdict, str]:
    """The verdict, and the cause as far as the PCI bus tells it."""
    broken, hidden = Verdict.REBOOT, Verdict.INCONCLUSIVE
    bus, missing = node.identity.gpus, expected - count
    taken = [device for device in bus if device.driver in ("vfio-pci", "nouveau")]
    if lost := ", ".join(gpu.label for gpu in gpus.devices if gpu.lost):
        return broken, f"the driver cannot reach {lost}" + (f", at {absent} on the PCI bus" if absent else "")
    if 0 < len(bus) < expected:
        where = f"and none at {absent}" if absent else f"at {', '.join(device.address for device in bus)}"
        return broken, f"the PCI bus has only {len(bus)}, {where}"
    if gpus.denied and gpus.denied + len(taken) >= missing:
        return hidden, f"this session may not open {gpus.denied} of them: run outside the job's device cgroup"
    if node.identity.contained and 0 < node.identity.gpu_files < len(bus):
        return hidden, f"this container was given {node.identity.gpu_files} of them: run on the host"
    if len(taken) >= missing:
        bound = ", ".join(f"{device.address} is bound to {device.driver}" for device in taken)
        return hidden, f"{bound}: bind it to nvidia, or set gpu.count"
    if not count and not bus and not _has_profile(node.thresholds):
        return hidden, "only like nodes suggest that it should have any: set gpu.count for it"
    if not count and (len(bus) > 1 or not gpus.complete):
        return hidden, "GPUs do not fail all at once: check that the driver suits them"
    if not gpus.complete and count <= missing:
        return hidden, "this may be only a job's share of them: run nvidia-smi outside the job, with no -i"
    return broken, f"the driver lacks {absent}, which the PCI bus has" if absent else "the driver lists no more"


@pytest.mark.examines("gpu")
def test_recovery_action(gpus: Gpus, findings: Findings) -> None:
    """The driver asks for no reset, drain or reboot of any GPU.

    Run against: captured output, a stand-in library over real SSH, simulation
    Codes:
        gpu.reset-required (reboot): The driver asks for a reset, a drain or a reboot.
        gpu.recovery-action (monitor): It asks for something else, such as the recovery of the IMEX domain.
    """
    for gpu in gpus.examine("recovery action", findings):
        if (verdict := gpu.recovery_verdict) != Verdict.HEALTHY:
            message = gpu.identify(f"the driver's recovery action is {gpu.recovery_action}, and should be None")
            code = "gpu.reset-required" if verdict.condemns else "gpu.recovery-action"
            findings.add(
                verdict,
                message,
                code=code,
                kind="event",
                part=gpu.part,
                evidence=gpu.readings("recovery action"),
                transient=True,
            )


def test_mig(gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """No GPU is split with MIG, which hides its row remapping and takes its NVLinks from jobs.

    Thresholds: `gpu.mig`
    Run against: captured output, simulation
    Codes:
        gpu.mig (inconclusive): MIG is on, and `gpu.mig` does not allow it. In saved output it is only noted.
    """
    for gpu in gpus.examine("MIG mode", findings):
        if gpu.mig and (thresholds.gpu.mig or not gpus.complete):
            message = gpu.identify("MIG is on, so its NVLinks and row remapping may not be shown")
            findings.add("healthy", message, code="gpu.mig", part=gpu.part)
            findings.untested(f"MIG may hide the NVLinks and row remapping of {gpu.label}")
        elif gpu.mig:
            message = gpu.identify(f"MIG is on: run nvidia-smi -i {gpu.index} -mig 0, or set gpu.mig = true")
            findings.add("inconclusive", message, code="gpu.mig", kind="untested", part=gpu.part)
