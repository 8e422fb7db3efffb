"""What the kernel has said in this boot of processors, memory, the PCIe bus and disks."""

import nodeproof
from nodeproof import Findings, Thresholds, Verdict
from nodeproof.hardware.kernel import machine, storage
from nodeproof.hardware.kernel.events import Event
from nodeproof.hardware.kernel.log import KERNEL_LOG, KernelLog
from nodeproof.model.text import counted, duration

kernel_log = nodeproof.probe(KERNEL_LOG)
kernel_log_after_load = nodeproof.probe(KERNEL_LOG.after_load())

# Any other event is worth watching.
VERDICTS = {
    machine.UNCORRECTED: Verdict.REBOOT,
    machine.PCIE_FATAL: Verdict.REBOOT,
    machine.PCIE_CONTAINED: Verdict.REBOOT,
    machine.PANIC: Verdict.INCONCLUSIVE,
    storage.DEAD: Verdict.REBOOT,
    storage.BAD_MEDIUM: Verdict.REPLACE,
    storage.STOPPED: Verdict.REBOOT,
}


def test_kernel_log(kernel_log: KernelLog, thresholds: Thresholds, findings: Findings) -> None:
    """The kernel log can be read, and shows no panic and no stuck CPU. Notes say what part of it was not judged.

    Verdicts: `inconclusive` when it cannot be read, or a saved log ends in a panic; `monitor` when a CPU was stuck
    Thresholds: `kernel.acknowledged`
    Run against: captured output, a real kernel, a stand-in log over real SSH, simulation
    """
    if not kernel_log.whole:
        reach = (
            f"starts {duration(kernel_log.first.uptime)} after" if kernel_log.first.uptime else "does not go back to"
        )
        findings.add("healthy", f"the log {reach} the boot, so earlier events are not seen")
    if kernel_log.earlier_boots:
        left_out = counted(kernel_log.earlier_boots, "earlier boot")
        findings.add("healthy", f"only the last boot in the log is judged, and {left_out} left out")
    log = kernel_log.unacknowledged(thresholds)
    if thresholds.kernel.acknowledged:
        lines = counted(len(kernel_log.entries) - len(log.entries), "line")
        findings.add("healthy", f"{lines} set aside, as events up to {thresholds.kernel.acknowledged} are acknowledged")
    _report(machine.stalls(log), log, findings)


def test_machine_checks(kernel_log: KernelLog, thresholds: Thresholds, findings: Findings) -> None:
    """The processors and the host's memory have had no error in this boot.

    Verdicts: `reboot` when an error was not corrected; `monitor` when it was, or is from before this boot
    Thresholds: `kernel.acknowledged`
    Run against: captured output, reconstructed output, simulation
    """
    log = kernel_log.unacknowledged(thresholds)
    _report(machine.machine_checks(log), log, findings)


def test_pcie_errors(kernel_log: KernelLog, thresholds: Thresholds, findings: Findings) -> None:
    """No device has reported a PCIe error in this boot.

    Verdicts: `reboot` when it was fatal or cut a link; `monitor` when it was not, or the kernel recovered the device
    Thresholds: `kernel.acknowledged`
    Run against: captured output, reconstructed output, simulation
    """
    log = kernel_log.unacknowledged(thresholds)
    _report(machine.pcie_errors(log), log, findings)


def test_storage_errors(kernel_log: KernelLog, thresholds: Thresholds, findings: Findings) -> None:
    """No disk or local file system has reported an error in this boot.

    Verdicts: `replace` when an NVMe drive has a medium error; `reboot` when a controller is dead or a file system
    has stopped; `monitor` when a timeout or an error left it running
    Thresholds: `kernel.acknowledged`
    Run against: captured output, reconstructed output, simulation
    """
    log = kernel_log.unacknowledged(thresholds)
    _report(storage.disk_errors(log) + storage.file_system_errors(log), log, findings)


def test_kernel_log_under_load(
    kernel_log: KernelLog, kernel_log_after_load: KernelLog, thresholds: Thresholds, findings: Findings
) -> None:
    """The load raised no machine check, PCIe error or storage error, and left no CPU stuck.

    Verdicts: as `kernel_log`, `machine_checks`, `pcie_errors` and `storage_errors`, for the messages that are new
    Run against: a stand-in log over real SSH, simulation
    """
    log = kernel_log_after_load.since(kernel_log).unacknowledged(thresholds)
    finders = machine.stalls, machine.machine_checks, machine.pcie_errors, storage.disk_errors
    for find in (*finders, storage.file_system_errors):
        _report(find(log), log, findings, "during the load, ")


def _report(events: list[Event], log: KernelLog, findings: Findings, when: str = "") -> None:
    for event in events:
        verdict, message = VERDICTS.get(event.kind, Verdict.MONITOR), f"{when}{event.kind}: {event.tally(log)}"
        if event.recovered:
            verdict, message = Verdict.MONITOR, f"{message}; {event.recovered}"
        findings.add(verdict, message, component=event.part, evidence=event.lines)
