"""The errors that Neuron devices have counted and logged, before load and under it."""

import pytest

import nodeproof
from nodeproof import Findings, Node, Thresholds
from nodeproof.hardware.kernel import neuron as messages
from nodeproof.hardware.kernel.log import KERNEL_LOG, KernelLog
from nodeproof.hardware.neuron.codes import CORRECTED, ErrorCount
from nodeproof.hardware.neuron.monitor import MONITOR, Reports
from nodeproof.hardware.neuron.sysfs import COUNTERS, Counters
from nodeproof.model.text import counted

pytestmark = pytest.mark.neuron

counters = nodeproof.probe(COUNTERS)
counters_after = nodeproof.probe(COUNTERS.after_load())
reports = nodeproof.probe(MONITOR)
kernel_log = nodeproof.probe(KERNEL_LOG)
kernel_log_after = nodeproof.probe(KERNEL_LOG.after_load())


def report_counts(errors: list[ErrorCount], wording: str, thresholds: Thresholds, findings: Findings) -> None:
    most = thresholds.neuron.corrected
    for error in errors:
        message = f"{error.name} {wording.format(error.count)}: {error.meaning.text}"
        if error.meaning == CORRECTED and most is not None and error.count > most:
            findings.add(
                "monitor",
                f"{message}, over the limit of {most}",
                component=error.component,
                evidence=error.lines,
                threshold="neuron.corrected",
                measured=error.count,
                expected=most,
            )
        else:
            findings.add(error.meaning.verdict, message, component=error.component, evidence=error.lines)


def report_events(log: KernelLog, findings: Findings) -> None:
    for event in messages.find(log):
        when = ", ".join(filter(None, (counted(len(event.entries), "time"), log.ago(event.entries.last))))
        message = f"{event.name}: {event.meaning.text} ({when})"
        findings.add(event.meaning.verdict, message, component=event.label, evidence=event.entries.lines)


def test_neuron_counters(counters: Counters, node: Node, findings: Findings) -> None:
    """No device or core has counted a hardware error in sysfs. The errors of users' jobs are only noted.

    Verdicts: `replace` when an error is uncorrectable for good, or a DMA engine aborted; `reboot` when an HBM repair is
    pending, a reset failed, or hardware failed in an unstated way; `monitor` when a peer or software may be the cause
    Thresholds: `neuron.corrected`
    Run against: reconstructed output, stand-in tools over real SSH, simulation
    """
    report_counts(counters.errors(), "is {}", node.thresholds, findings)
    for device in counters.devices.values():
        if device.unhealthy:
            findings.add("reboot", f"the driver reports as unhealthy: {device.unhealthy}", component=device.label)
        if not device.shows_ecc and not (node.host.from_file and device.shows_errors):
            findings.add("inconclusive", "its ECC counters could not be read", component=device.label)
    if not counters.whole:
        garbled = [line for device in counters.devices.values() for line in device.garbled]
        findings.add("inconclusive", "some counters are missing, cut off or not numbers", evidence=garbled)


def test_neuron_counters_under_load(
    counters: Counters, counters_after: Counters, thresholds: Thresholds, findings: Findings
) -> None:
    """No hardware error counter rose during the load, and every device is still there.

    Verdicts: those of `neuron_counters`, for the rise; `reboot` when a device has gone
    Thresholds: `neuron.corrected`
    Run against: stand-in tools over real SSH, simulation
    """
    report_counts(counters_after.errors(since=counters), "rose by {} under load", thresholds, findings)
    for index, before in counters.devices.items():
        after = counters_after.devices.get(index)
        if after is None:
            findings.add("reboot", "it disappeared under load", component=before.label)
        elif after.unhealthy and after.unhealthy != before.unhealthy:
            findings.add("reboot", f"unhealthy since the load: {after.unhealthy}", component=after.label)
        elif before.counters.keys() - after.counters.keys():
            findings.add("inconclusive", "its counters could not be read again", component=after.label)


def test_neuron_monitor(reports: Reports, thresholds: Thresholds, findings: Findings) -> None:
    """neuron-monitor shows no uncorrected ECC error on a device, and no hardware error in a running job.

    Verdicts: `replace` when an ECC error is uncorrected; `reboot` when that is in HBM which the chip may repair, or a
    job met a hardware error; `monitor` when a job met a failure that software can cause too
    Thresholds: `neuron.corrected`
    Run against: reconstructed output, stand-in tools over real SSH, simulation
    """
    report_counts(reports.errors, "is {}", thresholds, findings)
    if reports.complaints or not reports.ecc or len(reports.ecc) < reports.devices:
        cause = reports.complaints[0] if reports.complaints else "neuron_hw_counters is absent or short"
        findings.add("inconclusive", f"neuron-monitor did not measure every device's ECC errors: {cause}")
    if not reports.whole:
        findings.add("inconclusive", "a report of neuron-monitor is cut off or garbled")


def test_neuron_kernel_log(kernel_log: KernelLog, node: Node, findings: Findings) -> None:
    """This boot's kernel log has no error that AWS's node problem detector watches for, and no failed reset.

    Verdicts: `replace` when memory failed for good or a DMA engine aborted; `reboot` when an HBM error is repairable or
    a reset failed; `monitor` when a collective hung, which is probably a peer's fault
    Thresholds: `kernel.acknowledged`
    Run against: reconstructed output, stand-in tools over real SSH, simulation
    """
    if node.host.from_file and not messages.mentions(kernel_log):
        pytest.skip("the file has no message from Neuron")
    report_events(kernel_log.unacknowledged(node.thresholds), findings)


def test_neuron_kernel_log_under_load(kernel_log: KernelLog, kernel_log_after: KernelLog, findings: Findings) -> None:
    """The load added no Neuron error to the kernel log. Only a running job reports them, so an idle log proves little.

    Verdicts: those of `neuron_kernel_log`
    Run against: simulation
    """
    report_events(kernel_log_after.since(kernel_log), findings)
