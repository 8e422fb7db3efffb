"""What makes a working GPU slow: heat, power, its clocks and its PCIe link."""

import pytest

import nodeproof
from nodeproof import Findings, Node, Thresholds
from nodeproof.hardware.nvidia import GPUS, Gpu, Gpus

pytestmark = [pytest.mark.gpu, pytest.mark.examines("gpu")]

gpus = nodeproof.probe(GPUS)


def test_gpu_slowdown(gpus: Gpus, findings: Findings) -> None:
    """Neither heat nor the power supply holds a GPU's clocks down. Idling and the power cap are normal.

    Run against: captured output, a stand-in library over real SSH, simulation
    Codes:
        gpu.slowdown.hardware (reboot): The power brake or the hardware's thermal slowdown cuts a GPU's clocks. Check
            the power supply and the cooling. `monitor` if the driver gives no cause.
    """
    for gpu in gpus.examine("slowdown", findings):
        if causes := sorted(gpu.slowdowns or ()):
            code, verdict = max(map(gpu.slowdown, causes), key=lambda fault: fault[1])
            message = gpu.identify(f"its clocks are held down by: {', '.join(causes)}")
            findings.add(
                verdict,
                message,
                code=code,
                part=gpu.part,
                evidence=gpu.readings("slowdown"),
                transient=True,
                reproduce=gpu.query("PERFORMANCE"),
            )


def test_gpu_temperature(gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """Each GPU and its memory are below their highest operating temperatures.

    Thresholds: `gpu.temperature`
    Run against: captured output, a stand-in library over real SSH, simulation
    Codes:
        gpu.hot (monitor): A GPU or its memory is too hot, or the driver slows it for heat. Check the cooling.
    """
    for gpu in gpus.examine("temperature", findings):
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
                findings.add(
                    "monitor",
                    gpu.identify(f"{what} is at {degrees} C, and should be below {most} C"),
                    code="gpu.hot",
                    part=gpu.part,
                    threshold="" if own else "gpu.temperature",
                    measured=degrees,
                    expected=most,
                )


def test_gpu_power_limit(gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """No GPU's power is capped under its default, under the site's own limit, or under that of like nodes.

    Thresholds: `gpu.power_limit`
    Run against: captured output, a stand-in library over real SSH, simulation
    Codes:
        gpu.power-cap (inconclusive): A GPU's power limit is low, which slows a job. Raise it with `nvidia-smi -pl`.
    """
    site = thresholds.gpu.power_limit
    for gpu in gpus.examine("power limit", findings):
        watts, default = gpu.power_limit or (0, 0)
        fix = f"nvidia-smi -i {gpu.pci or 'GPU'} -pl"
        if capped := watts < (least := min(site or default, default)):
            findings.add(
                "inconclusive",
                gpu.identify(f"its power is capped at {watts:g} W, and should have {least:g} W: run {fix} {least:g}"),
                code="gpu.power-cap",
                kind="limit" if site else "setting",
                part=gpu.part,
                threshold="gpu.power_limit" if site else "",
                measured=watts,
                expected=least,
            )
        # Capped GPUs are compared only with each other: where all are capped, one may be capped lower.
        if not site:
            what = f"the power {'cap' if capped else 'limit'} of {gpu.label}, in W,"
            findings.alike("gpu.power-cap", what, round(watts), part=gpu.part, fix=f"{fix} {{usual}}", least=True)


def test_gpu_clocks(gpus: Gpus, findings: Findings) -> None:
    """No GPU's application clocks are set under their defaults. A lock with `-lgc` shows only as a slow load.

    Run against: captured output, a stand-in library over real SSH, simulation
    Codes:
        gpu.low-clocks (inconclusive): A GPU's application clocks are low. Reset them with `nvidia-smi -rac`.
    """
    for gpu in gpus.examine("clocks", findings):
        for name, (clock, default) in gpu.clocks.items():
            if clock < default:
                fix = f"nvidia-smi -i {gpu.pci or 'GPU'} -rac"
                findings.add(
                    "inconclusive",
                    gpu.identify(f"its {name} clock is set to {clock} MHz, under the default of {default}: run {fix}"),
                    code="gpu.low-clocks",
                    kind="setting",
                    part=gpu.part,
                    measured=clock,
                    expected=default,
                )
                what = f"the {name} clock of {gpu.label}, in MHz,"
                findings.alike("gpu.low-clocks", what, clock, part=gpu.part, fix=fix, least=True)


def test_gpu_pcie(node: Node, gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """Each GPU's PCIe link is as wide as those of its like, and seldom has to send a packet again.

    Thresholds: `gpu.pcie_width`, `gpu.pcie_replays`
    Run against: captured output, a stand-in library over real SSH, simulation
    Codes:
        gpu.pcie.narrow (reboot): A baseboard GPU's PCIe link lacks lanes while it computes. `monitor` at rest or on a
            card. `inconclusive` if its slot is narrower than on like nodes.
        gpu.pcie.generation (reboot): A GPU's PCIe link runs at a low generation under load. `monitor` if the driver
            shows it only one generation down.
        gpu.pcie.replays.total (monitor): A GPU's PCIe link has often sent packets again since its last reset.
    """
    shown = gpus.examine("PCIe link", findings)
    # Training the link at boot causes a hundred replays or two, so they are spread over an hour at least.
    minutes = max(node.identity.uptime / 60, 60)
    for gpu in shown:
        _has_its_lanes(gpu, [other for other in shown if other.name == gpu.name], thresholds, findings)
        generation, newest = gpu.pcie_generation or (0, 0)
        if gpu.on_baseboard and gpu.processes and generation < newest:
            message = gpu.identify(f"its PCIe link runs at generation {generation} of {newest}")
            verdict = "monitor" if generation == newest - 1 else "reboot"
            findings.add(
                verdict,
                message,
                code="gpu.pcie.generation",
                part=gpu.part,
                evidence=gpu.readings("PCIe link"),
                transient=True,
            )
        rate = gpu.usual_replays if thresholds.gpu.pcie_replays is None else thresholds.gpu.pcie_replays
        if (seen := (gpu.pcie_replays or 0) / minutes) > rate:
            findings.add(
                "monitor",
                gpu.identify(
                    f"{gpu.pcie_replays} PCIe replays since its last reset; up to {rate:g} a minute is normal"
                ),
                code="gpu.pcie.replays.total",
                part=gpu.part,
                threshold="gpu.pcie_replays",
                measured=seen,
                expected=rate,
            )


def _has_its_lanes(gpu: Gpu, siblings: list[Gpu], thresholds: Thresholds, findings: Findings) -> None:
    if not gpu.pcie_width:
        return
    width, most = gpu.pcie_width
    widest = max(other.pcie_width[0] for other in siblings if other.pcie_width)
    expected = thresholds.gpu.pcie_width or (max(most, widest) if gpu.on_baseboard else min(most, widest))
    findings.metric("gpu.pcie_width", width, "lanes", component=gpu.label)
    # A link may narrow to save power, but never past what its slot allows.
    mildest = "inconclusive" if width == most and not gpu.on_baseboard else "monitor"
    verdict = "reboot" if gpu.on_baseboard and gpu.processes else mildest
    if width < expected:
        findings.add(
            verdict,
            gpu.identify(f"its PCIe link is x{width}, and should be x{expected}: reseat it, or check its slot"),
            code="gpu.pcie.narrow",
            part=gpu.part,
            evidence=gpu.readings("PCIe link"),
            transient=True,
            threshold="gpu.pcie_width",
            measured=width,
            expected=expected,
        )
    elif not thresholds.gpu.pcie_width:
        what, fix = f"the number of PCIe lanes of {gpu.label}", "reseat it, or check its slot"
        verdict = "inconclusive" if width == most else verdict
        findings.alike("gpu.pcie.narrow", what, width, part=gpu.part, verdict=verdict, fix=fix, least=True)
