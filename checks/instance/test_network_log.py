"""What the network cards' drivers have put in this boot's kernel log."""

import pytest

import nodeproof
from nodeproof import Findings, Node, Part, Thresholds, Verdict
from nodeproof.hardware import counted
from nodeproof.hardware.kernel import KERNEL_LOG, Event, KernelLog, find_events, find_links
from nodeproof.hardware.rdma import PORTS, Port, Ports, rails_of

kernel_log = nodeproof.probe(KERNEL_LOG)
log_after_load = nodeproof.probe(KERNEL_LOG.after_load())


@pytest.mark.efa
def test_efa_log(kernel_log: KernelLog, thresholds: Thresholds, findings: Findings) -> None:
    """No EFA device has stopped answering its driver in this boot. A refused command is no fault.

    Thresholds: `kernel.acknowledged`
    Run against: reconstructed output, simulation
    Codes:
        efa.command-timeout (reboot): The device did not answer a command.
        efa.given-up (reboot): The driver closed the device's command queue.
        efa.not-started (monitor): The device failed to start.
        efa.unknown-error (monitor): The driver logged another error. Read the quoted line.
    """
    report(find_events(kernel_log, thresholds, "efa"), findings)


@pytest.mark.efa
def test_efa_log_after_load(
    kernel_log: KernelLog, log_after_load: KernelLog, thresholds: Thresholds, findings: Findings
) -> None:
    """No EFA device stopped answering its driver during the load. The codes are those of `efa_log`.

    Run against: simulation
    """
    report(find_events(log_after_load.since(kernel_log), thresholds, "efa"), findings)


def test_ena_resets(kernel_log: KernelLog, thresholds: Thresholds, findings: Findings) -> None:
    """The ordinary network card of an EC2 instance has not had to reset itself in this boot.

    Thresholds: `kernel.acknowledged`
    Run against: reconstructed output, simulation
    Codes:
        ena.dead (reboot): The card could not be reset.
        ena.reset (monitor): The card stalled and was reset.
        ena.silent (monitor): The card missed its heartbeat.
        ena.unknown-error (monitor): The driver logged another error. Read the quoted line.
    """
    report(find_events(kernel_log, thresholds, "ena"), findings)


@pytest.mark.infiniband
def test_ib_errors(kernel_log: KernelLog, thresholds: Thresholds, findings: Findings) -> None:
    """No ConnectX card has reported a fault in this boot, and each has the PCIe link that it is built for.

    Thresholds: `kernel.acknowledged`
    Run against: reconstructed output, simulation
    Codes:
        card.firmware-hung (reboot): The card's firmware stopped answering.
        card.command-timeout (reboot): A firmware command timed out.
        card.fatal-error (reboot): The card reported a fatal error.
        card.not-started (monitor): The card failed to start.
        card.hot (monitor): The card or its transceiver is too hot. Check the cooling.
        card.firmware-issue (monitor): The firmware reported a health issue.
        card.cable-error (monitor): The cable or its transceiver reported an error. Reseat it.
        card.queue-stalled (monitor): A transmit queue stalled.
        card.request-failed (monitor): An RDMA request failed, often by a job's bug.
        card.narrow-at-boot (monitor): The card's PCIe link trained narrow or slow. Reseat the card.
        card.unknown-error (monitor): The driver logged another error. Read the quoted line.
    """
    report(find_events(kernel_log, thresholds, "infiniband"), findings)


@pytest.mark.infiniband
def test_ib_errors_after_load(
    kernel_log: KernelLog, log_after_load: KernelLog, thresholds: Thresholds, findings: Findings
) -> None:
    """No ConnectX card reported a fault during the load. The codes are those of `ib_errors`.

    Run against: simulation
    """
    report(find_events(log_after_load.since(kernel_log), thresholds, "infiniband"), findings)


@pytest.mark.infiniband
def test_ib_link_state(node: Node, kernel_log: KernelLog, findings: Findings) -> None:
    """No link of the compute fabric has dropped since the node came up. Messages at boot do not count.

    Thresholds: `ib.flaps`, `kernel.acknowledged`
    Run against: reconstructed output, simulation
    Codes:
        port.link-drops (reboot): A link dropped again and again in the last day, or a saved log ends with it down.
            `monitor` if it dropped and came back. Check the cable and the switch's port.
    """
    log, limit = kernel_log.unacknowledged(node.thresholds), node.thresholds.ib.flaps
    dropped = [link for link in find_links(log) if link.drops]
    ports = ports_now(node, log) if dropped else None
    for link in dropped:
        recent = link.drops_in_last_day
        # Where the ports say for themselves whether they are down now, `ib_ports` judges that.
        verdict = Verdict.REBOOT if recent >= limit or (link.left_down and not ports) else Verdict.MONITOR
        message = f"its link dropped {counted(link.drops, 'time')}, {recent} in the last day"
        message += ", and did not come back" if link.left_down else ""
        message += "; the cable or the switch may be the cause"
        if ports and not is_rail(link.device, ports, node.thresholds):
            verdict = Verdict.MONITOR if recent >= limit else Verdict.HEALTHY
            message += "; it is not in the compute fabric"
        findings.add(
            verdict,
            message,
            code="port.link-drops",
            part=Part(link.device, pci=link.device if ":" in link.device else "", kind="port"),
            evidence=link.changes.lines,
            time=log.date(link.changes.last),
            threshold="ib.flaps",
            measured=recent,
            expected=limit,
        )


def ports_now(node: Node, log: KernelLog) -> Ports | None:
    """A log with no time of reading is judged as it ends, whatever the ports have done since."""
    return None if log.uptime is None else node.gather(PORTS)


def is_rail(device: str, ports: Ports, thresholds: Thresholds) -> bool:
    """A device that is no longer listed is taken for a rail, if the node has any."""

    def among(some: list[Port]) -> bool:
        return any(device in (port.pci, port.device) for port in some)

    rails = rails_of(ports, thresholds.ib)
    return among(rails) or (bool(rails) and not among(ports.ib))


def report(events: list[Event], findings: Findings) -> None:
    for event in events:
        findings.add(
            event.verdict,
            event.message,
            code=event.code,
            kind="event",
            part=event.part,
            evidence=event.lines,
            time=event.time,
        )
