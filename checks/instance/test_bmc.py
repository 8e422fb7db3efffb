"""What the node's BMC has seen."""

from datetime import timezone

import nodeproof
from nodeproof import Findings, NotApplicable, Thresholds, Verdict
from nodeproof.hardware.host import BMC, Bmc, BmcFault

bmc = nodeproof.probe(BMC)


def test_bmc(bmc: Bmc, thresholds: Thresholds, findings: Findings) -> None:
    """The BMC's sensors show no fault, and its log shows none that has come since the boot and not ended. Errors of
    processors, memory and PCIe have the same codes as in the kernel log.

    Thresholds: `kernel.acknowledged`
    Run against: real ipmitool and OpenIPMI's simulator over real SSH, simulation
    Codes:
        bmc.leak (replace): A sensor has found coolant. Power the node off. `monitor` if the alarm has ended.
        bmc.fan (reboot): A fan or a pump is past its critical limit. Change it.
        bmc.temperature (reboot): A temperature is over its critical limit. Check the cooling.
        bmc.thermal-trip (reboot): A part shut itself down for heat. Check the cooling.
        bmc.voltage (reboot): A voltage on a board is past its critical limit.
        bmc.firmware (inconclusive): The BIOS is corrupt. Flash it again.
        bmc.power-supply (monitor): A power supply has failed or lost its feed, and the others carry the node.
        bmc.throttled (monitor): A processor or a memory module is held back.
        bmc.disabled (monitor): The firmware has disabled a processor or a memory module, or found it misplaced.
        bmc.warning (monitor): Another sensor warns, or is past a limit.
    """
    if not bmc.present:
        raise NotApplicable("it has no BMC")
    for reason in bmc.unread:
        findings.untested(reason)
    if not bmc.answered:
        raise NotApplicable("its BMC could not be asked")
    repaired = thresholds.kernel.acknowledged
    since = repaired.replace(tzinfo=repaired.tzinfo or timezone.utc).timestamp() if repaired else 0
    for fault in bmc.faults:
        verdict, message = judged(fault, since)
        findings.add(
            verdict,
            message,
            code=fault.code,
            # A state that most like nodes share is their design, such as a fan that was never fitted.
            kind="event" if fault.logged and not fault.lasts else "limit",
            part=fault.part,
            evidence=fault.lines,
            time=fault.time,
        )


def judged(fault: BmcFault, repaired: float) -> tuple[Verdict, str]:
    if not fault.logged:
        return fault.verdict, f"the BMC shows {fault.state}: {fault.advice}"
    logged = f"the BMC logged {fault.state}"
    if fault.time is not None and fault.time <= repaired:
        return Verdict.HEALTHY, f"{logged}, which kernel.acknowledged covers"
    if fault.ended:
        return Verdict.MONITOR if fault.code == "bmc.leak" else Verdict.HEALTHY, f"{logged}, which has ended"
    if fault.time is None:
        return Verdict.MONITOR, f"{logged}, perhaps before this boot, as its clock cannot tell: {fault.advice}"
    return fault.verdict, f"{logged}: {fault.advice}"
