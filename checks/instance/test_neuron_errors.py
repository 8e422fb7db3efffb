"""The errors that Neuron devices have counted, before load and under it."""

import pytest

import nodeproof
from nodeproof import Findings, Thresholds
from nodeproof.hardware.neuron import COUNTERS, MONITOR, Counters, ErrorCount, Reports

pytestmark = pytest.mark.neuron

counters = nodeproof.probe(COUNTERS)
counters_after = nodeproof.probe(COUNTERS.after_load())
reports = nodeproof.probe(MONITOR)


@pytest.mark.examines("neuron")
@pytest.mark.stands_in_for("neuron-monitor")
def test_neuron_counters(counters: Counters, thresholds: Thresholds, findings: Findings) -> None:
    """No device or core has counted a hardware error in sysfs, and each device's firmware is alive.

    Thresholds: `neuron.corrected`
    Run against: reconstructed output, stand-in files over real SSH, simulation
    Codes:
        neuron.sram (replace): An uncorrectable error in on-chip memory.
        neuron.hbm (replace): An uncorrectable HBM error that cannot be repaired.
        neuron.hbm-repairable (reboot): An uncorrectable HBM error that a restart repairs.
        neuron.dma (replace): A DMA engine aborted.
        neuron.reset (reboot): A reset of the device failed.
        neuron.hardware (reboot): A hardware error of no stated kind.
        neuron.unhealthy (reboot): The firmware calls a part of the device unhealthy, or cannot be reached.
        neuron.heartbeat (inconclusive): The firmware's heartbeat stands still. It is `monitor` if no device's moves.
        neuron.peer-hang (monitor): A collective hung. Look for the fault on the job's other nodes.
        neuron.unclear (monitor): A failure that software can cause too. Test the node at level `deep`.
        neuron.corrected (monitor): Many corrected memory errors.
        neuron.other (monitor): An error that nodeproof does not know.
        neuron.job-error (healthy): A job's own error.
        neuron.unread (inconclusive): Some counters could not be read. Check the driver, and run again.
    """
    report_counts(counters.errors(), "is {}", thresholds, findings)
    some_beat = any(device.beating for device in counters.devices.values())
    for device in counters.devices.values():
        if device.unhealthy:
            message = f"the driver reports as unhealthy: {device.unhealthy}"
            findings.add("reboot", message, code="neuron.unhealthy", kind="event", part=device.part)
        if device.beating is False:
            message = "its firmware's heartbeat stood still for 3 s: run again, and reboot if no update explains it"
            findings.add("inconclusive" if some_beat else "monitor", message, code="neuron.heartbeat", part=device.part)
        if device.unread:
            message = f"{device.unread} could not be read: check that the driver's sysfs files are there"
            findings.add("inconclusive", message, code="neuron.unread", kind="untested", part=device.part)
        else:
            findings.examined(device.part)
    if not counters.whole:
        garbled = [line for device in counters.devices.values() for line in device.garbled]
        message = "some counters are missing, cut off or not numbers: read them again"
        findings.add("inconclusive", message, code="neuron.unread", kind="untested", evidence=garbled)


@pytest.mark.examines("neuron")
def test_neuron_counters_under_load(
    counters: Counters, counters_after: Counters, thresholds: Thresholds, findings: Findings
) -> None:
    """No hardware error counter rose during the load, and every device is still there.

    Thresholds: `neuron.corrected`, `neuron.storm`
    Run against: stand-in files over real SSH, simulation
    Codes:
        neuron.storm (reboot): A storm of corrected memory errors in one load.
    """
    rises, storm = counters_after.errors(since=counters), thresholds.neuron.storm
    storms = [error for error in rises if error.corrected and error.count >= storm]
    report_counts([error for error in rises if error not in storms], "rose by {} under load", thresholds, findings)
    for error in storms:
        findings.add(
            "reboot",
            f"{error.name} rose by {error.count} under load: a storm of corrected memory errors",
            code="neuron.storm",
            kind="event",
            part=error.part,
            threshold="neuron.storm",
            measured=error.count,
            expected=storm,
        )
    for index, before in counters.devices.items():
        after = counters_after.devices.get(index)
        if after is None and not counters_after.cut_off:
            findings.add("reboot", "it disappeared under load", code="neuron.missing", kind="event", part=before.part)
        elif after is None or counters_after.cut_off or before.counters.keys() - after.counters.keys():
            message = "its counters could not be read after the load: run again"
            findings.add("inconclusive", message, code="neuron.unread", kind="untested", part=before.part)
        else:
            findings.examined(after.part)
        if after and after.unhealthy and after.unhealthy != before.unhealthy:
            message = f"unhealthy since the load: {after.unhealthy}"
            findings.add("reboot", message, code="neuron.unhealthy", kind="event", part=after.part)


@pytest.mark.examines("neuron")
@pytest.mark.tool("neuron-monitor")
def test_neuron_monitor(reports: Reports, thresholds: Thresholds, findings: Findings) -> None:
    """neuron-monitor shows no uncorrected ECC error on a device, and no hardware error in a running job.

    Thresholds: `neuron.corrected`
    Run against: reconstructed output, stand-in tools over real SSH, simulation
    """
    report_counts(reports.errors, "is {}", thresholds, findings)
    findings.examined(*reports.parts)
    if reports.complaints or not reports.ecc or len(reports.ecc) < reports.devices:
        cause = reports.complaints[0] if reports.complaints else "neuron_hw_counters is absent or short"
        message = f"neuron-monitor did not measure every device's ECC errors ({cause}): check the driver"
        findings.add("inconclusive", message, code="neuron.unread", kind="untested")
    if not reports.whole:
        message = "a report of neuron-monitor is cut off or garbled: take another"
        findings.add("inconclusive", message, code="neuron.unread", kind="untested")


def report_counts(errors: list[ErrorCount], wording: str, thresholds: Thresholds, findings: Findings) -> None:
    most = thresholds.neuron.corrected
    for error in errors:
        message, code = f"{error.name} {wording.format(error.count)}: {error.meaning.text}", error.meaning.code
        part = error.part if error.part.kind else None  # A job's error names its process, which is no part.
        if error.corrected and most is not None and error.count > most:
            findings.add(
                "monitor",
                f"{message}, over the limit of {most}",
                code=code,
                part=error.part,
                evidence=error.lines,
                threshold="neuron.corrected",
                measured=error.count,
                expected=most,
            )
        else:
            findings.add(
                error.meaning.verdict,
                message,
                code=code,
                kind="event",
                part=part,
                component=error.component,
                evidence=error.lines,
            )
