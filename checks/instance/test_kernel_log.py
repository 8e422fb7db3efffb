"""What the kernel has said of itself, and of processors, memory, the PCIe bus, disks and other devices."""

import pytest

import nodeproof
from nodeproof import Findings, NotApplicable, Thresholds
from nodeproof.hardware import counted, duration
from nodeproof.hardware.kernel import EARLIER_BOOTS, KERNEL_LOG, Event, KernelLog, find_events

kernel_log = nodeproof.probe(KERNEL_LOG)
kernel_log_after_load = nodeproof.probe(KERNEL_LOG.after_load())
earlier_boots = nodeproof.probe(EARLIER_BOOTS)


def test_kernel_log(kernel_log: KernelLog, thresholds: Thresholds, findings: Findings) -> None:
    """The kernel log can be read, and shows no crash and no hang. Any part of the boot that it lacks is listed.

    Thresholds: `kernel.acknowledged`
    Run against: captured output, a real kernel, a stand-in log over real SSH, simulation
    Codes:
        kernel.panic (inconclusive): A saved log ends in a panic. Restart the node, and test it.
        kernel.damaged (inconclusive): The kernel says that it needs a reboot. Restart the node, and test it.
        kernel.oops (monitor): The kernel hit a bug outside the devices' drivers, and went on.
        kernel.lockup (monitor): A CPU was stuck in the kernel.
        kernel.log-* (healthy): The log lacks a part of this boot, or a part is acknowledged.
        driver.oops (inconclusive): The kernel crashed inside a device's driver. Restart the node, and test it.
        driver.task-hung (inconclusive): A task hung inside a device's driver. Restart the node, and test it.
            `monitor` once the kernel has stopped reporting it.
        driver.warning (monitor): A device's driver failed one of its own checks.
    """
    if not kernel_log.whole:
        start = kernel_log.first.uptime
        reach = f"starts {duration(start)} after" if start else "does not go back to"
        message = f"the log {reach} the boot, so earlier events are not seen"
        findings.add("healthy", message, code="kernel.log-incomplete", kind="untested")
        findings.untested(message)
    if kernel_log.gap:
        ends, starts = map(duration, kernel_log.gap)
        message = f"the log has a gap: the journal ends {ends} after the boot, and the ring buffer starts at {starts}"
        findings.add("healthy", message, code="kernel.log-incomplete", kind="untested")
        findings.untested(message)
    if until := thresholds.kernel.acknowledged:
        lines = counted(len(kernel_log.entries) - len(kernel_log.unacknowledged(thresholds).entries), "line")
        message = f"{lines} set aside, as events up to {until} are acknowledged"
        findings.add("healthy", message, code="kernel.log-acknowledged", kind="event")
    report(find_events(kernel_log, thresholds, "kernel"), findings)


def test_machine_checks(kernel_log: KernelLog, thresholds: Thresholds, findings: Findings) -> None:
    """The processors and the host's memory have had no error in this boot.

    Thresholds: `kernel.acknowledged`
    Run against: captured output, reconstructed output, simulation
    Codes:
        host.error.uncorrected (reboot): A processor or a memory module had an error that was not corrected.
        host.error.corrected (monitor): It had an error that was corrected.
        host.nmi (monitor): The hardware raised a non-maskable interrupt. See the BMC's event log.
        cpu.hot (monitor): A processor was slowed for heat. Check the cooling.
        host.error.deferred (monitor): Memory holds bad data that nothing has used yet.
        host.error.before-boot (monitor): The firmware or a processor kept an error from before this boot.
    """
    report(find_events(kernel_log, thresholds, "machine"), findings)


def test_pcie_errors(kernel_log: KernelLog, thresholds: Thresholds, findings: Findings) -> None:
    """No device has had a PCIe error or an IOMMU fault in this boot.

    Thresholds: `kernel.acknowledged`
    Run against: captured output, reconstructed output, simulation
    Codes:
        pcie.fatal (reboot): A fatal PCIe error. `monitor` if the kernel recovered the device.
        pcie.contained (reboot): A port cut its link to contain an error. `monitor` if the kernel recovered it.
        pcie.non-fatal (monitor): An uncorrected error that the link survived.
        pcie.corrected (monitor): A corrected error. If there are many, reseat the device.
        pcie.not-recovered (monitor): The kernel could not recover the devices behind a port.
        pcie.inaccessible (monitor): A device did not come back from a reset or from sleep. Power the node off and on.
        pcie.link-lost (monitor): The device in a slot lost its link, or was taken out.
        iommu.fault (monitor): The IOMMU blocked a device. Boot with `iommu=pt`, and on bare metal turn ACS off.
    """
    report(find_events(kernel_log, thresholds, "pcie"), findings)


def test_storage_errors(kernel_log: KernelLog, thresholds: Thresholds, findings: Findings) -> None:
    """No disk or local file system has reported an error in this boot.

    Thresholds: `kernel.acknowledged`
    Run against: captured output, reconstructed output, simulation
    Codes:
        disk.medium-error (replace): An NVMe drive could not read or write its medium. If it is locked, unlock it first.
        disk.dead (reboot): The kernel gave up on an NVMe controller.
        disk.timeout (monitor): An NVMe controller timed out or was reset.
        disk.io-error (monitor): A read or a write failed.
        disk.left-array (monitor): A disk failed out of its RAID array.
        filesystem.stopped (reboot): A file system shut down or went read-only. `monitor` if it was mounted anew.
        filesystem.error (monitor): A file system reported an error. Check it with fsck.
    """
    report(find_events(kernel_log, thresholds, "storage"), findings)


def test_other_device_errors(kernel_log: KernelLog, thresholds: Thresholds, findings: Findings) -> None:
    """No accelerator or network card of another maker has logged an error in this boot.

    Thresholds: `kernel.acknowledged`
    Run against: reconstructed output
    Codes:
        accelerator.uncorrectable (inconclusive): It logged an uncorrectable error. Run its maker's diagnostic.
        accelerator.failed (inconclusive): It failed, or could not be reset. Run its maker's diagnostic.
        accelerator.page-fault (monitor): A job used a bad address on it. If that happens on one device only, test it.
        accelerator.recovered (monitor): It corrected an error, or was reset.
        accelerator.unknown-error (monitor): Its driver logged another error. Read the quoted line.
        nic.unknown-error (monitor): A network card's driver logged an error. Read the quoted line.
    """
    report(find_events(kernel_log, thresholds, "other devices"), findings)


@pytest.mark.neuron
def test_neuron_kernel_log(kernel_log: KernelLog, thresholds: Thresholds, findings: Findings) -> None:
    """Neither the Neuron driver nor its runtime has logged an error in this boot.

    Thresholds: `kernel.acknowledged`
    Run against: reconstructed output, stand-in tools over real SSH, simulation
    Codes:
        neuron.firmware-timeout (monitor): Commands to the device's firmware timed out.
        neuron.ecc-unread (monitor): The driver could not read an ECC counter, and showed 0.
        neuron.repair-state (monitor): An HBM repair is pending or failed, with no error counted. Tell AWS.
        neuron.unknown-error (monitor): The driver logged another error. Read the quoted line.
    """
    report(find_events(kernel_log, thresholds, "neuron"), findings)


@pytest.mark.neuron
def test_neuron_kernel_log_under_load(
    kernel_log: KernelLog, kernel_log_after_load: KernelLog, thresholds: Thresholds, findings: Findings
) -> None:
    """The load added no Neuron error to the kernel log. Only a running job reports them, so an idle log proves little.

    Run against: simulation
    """
    report(find_events(kernel_log_after_load.since(kernel_log), thresholds, "neuron"), findings, "during the load, ")


def test_kernel_log_under_load(
    kernel_log: KernelLog, kernel_log_after_load: KernelLog, thresholds: Thresholds, findings: Findings
) -> None:
    """The load raised no machine check, PCIe error or storage error, and no crash or hang in the kernel.

    Run against: a stand-in log over real SSH, simulation
    """
    new = kernel_log_after_load.since(kernel_log)
    events = find_events(new, thresholds, "kernel", "machine", "pcie", "storage", "other devices")
    report(events, findings, "during the load, ")


def test_earlier_boot(earlier_boots: list[KernelLog] | None, thresholds: Thresholds, findings: Findings) -> None:
    """The boot before this one did not end with a fault. It may be why the node restarted.

    Thresholds: `kernel.acknowledged`
    Run against: reconstructed output, a stand-in journal over real SSH, simulation
    Codes:
        earlier-boot.* (monitor): An earlier boot logged the fault whose code follows. If it comes back, repair it.
    """
    if earlier_boots is None:
        findings.untested("the journal of the boot before could not be read")
        return
    if not earlier_boots:
        raise NotApplicable("no log of an earlier boot is kept")
    for back, log in enumerate(reversed(earlier_boots), 1):
        boot = "the boot before this one" if back == 1 else f"the boot {back} before this one"
        for event in find_events(log, thresholds):
            if not event.verdict.accepted:
                stamp = event.entries.last.stamp
                findings.add(
                    "monitor",
                    f"{boot} logged {event.summary}{f', at {stamp}' if stamp else ''}; the restart may have cleared it",
                    code=f"earlier-boot.{event.code}",
                    kind="event",
                    part=event.part,
                    evidence=event.lines,
                    time=event.time,
                )


def report(events: list[Event], findings: Findings, when: str = "") -> None:
    for event in events:
        findings.add(
            event.verdict,
            when + event.message,
            code=event.code,
            kind="event",
            part=event.part,
            evidence=event.lines,
            time=event.time,
        )
