"""What the network cards' drivers have put in this boot's kernel log."""

import pytest

import nodeproof
from nodeproof import Findings, Node, Thresholds, Verdict
from nodeproof.hardware.kernel import network
from nodeproof.hardware.kernel.log import KERNEL_LOG, KernelLog
from nodeproof.hardware.rdma.facts import Port
from nodeproof.hardware.rdma.rails import rails_of
from nodeproof.hardware.rdma.sysfs import PORTS
from nodeproof.model.text import counted

kernel_log = nodeproof.probe(KERNEL_LOG)
log_after_load = nodeproof.probe(KERNEL_LOG.after_load())


@pytest.mark.efa
def test_efa_log(kernel_log: KernelLog, thresholds: Thresholds, findings: Findings) -> None:
    """No EFA device has stopped answering its driver in this boot. A refused command is no fault.

    Verdicts: `reboot` when a command timed out or the admin queue was closed; `monitor` when a device failed to start
    Run against: reconstructed output, simulation
    """
    report(network.efa_events(kernel_log.unacknowledged(thresholds)), findings)


@pytest.mark.efa
def test_efa_log_after_load(kernel_log: KernelLog, log_after_load: KernelLog, findings: Findings) -> None:
    """No EFA device stopped answering its driver during the load.

    Verdicts: as `efa_log`
    Run against: simulation
    """
    report(network.efa_events(log_after_load.since(kernel_log)), findings)


def test_ena_resets(kernel_log: KernelLog, thresholds: Thresholds, findings: Findings) -> None:
    """The ordinary network card of an EC2 instance has not had to reset itself in this boot.

    Verdicts: `reboot` when a reset failed; `monitor` when it was reset
    Run against: reconstructed output, simulation
    """
    report(network.ena_events(kernel_log.unacknowledged(thresholds)), findings)


@pytest.mark.infiniband
def test_ib_errors(kernel_log: KernelLog, thresholds: Thresholds, findings: Findings) -> None:
    """No ConnectX card has reported a fault in this boot, and each has the PCIe link that it is built for.

    Verdicts: `reboot` when firmware stopped answering or reported a fatal error; `monitor` for failed requests, heat,
        cable errors and a narrow or slow PCIe link
    Run against: reconstructed output, simulation
    """
    log = kernel_log.unacknowledged(thresholds)
    report(network.mellanox_events(log), findings)
    slots = network.slots(log)
    for slot in slots:
        like = [other.available for other in slots if other.capable == slot.capable]
        by_design = len(like) > 2 and max(like) == slot.available
        if slot.bottleneck and not by_design:
            message = f"PCIe gives it {slot.available:.0f} of {slot.capable:.0f} Gb/s, over a {slot.bottleneck} link"
            findings.add("monitor", message, component=slot.device, evidence=[slot.entry.line])


@pytest.mark.infiniband
def test_ib_errors_after_load(kernel_log: KernelLog, log_after_load: KernelLog, findings: Findings) -> None:
    """No ConnectX card reported a fault during the load.

    Verdicts: as `ib_errors`
    Run against: simulation
    """
    report(network.mellanox_events(log_after_load.since(kernel_log)), findings)


@pytest.mark.infiniband
def test_ib_link_state(node: Node, kernel_log: KernelLog, findings: Findings) -> None:
    """No link of the compute fabric has dropped since the node came up. Messages at boot do not count.

    Verdicts: `reboot` when a link flapped repeatedly in the last day, or a saved log ends with it down; `monitor`
        when it dropped and came back
    Thresholds: `ib.flaps`
    Run against: reconstructed output, simulation
    """
    log, limit = kernel_log.unacknowledged(node.thresholds), node.thresholds.ib.flaps
    for link in network.links(log):
        if not link.drops:
            continue
        recent = link.drops_in_last_day
        # A live node's ports say for themselves whether they are down now, and `ib_ports` judges that.
        stays_down = link.left_down and node.host.from_file
        verdict = Verdict.REBOOT if recent >= limit or stays_down else Verdict.MONITOR
        message = f"its link dropped {counted(link.drops, 'time')}, {recent} in the last day"
        message += ", and did not come back" * link.left_down + "; the cable or the switch may be the cause"
        if not node.host.from_file and not is_rail(link.device, node):
            verdict = Verdict.MONITOR if recent >= limit else Verdict.HEALTHY
            message += "; it is not in the compute fabric"
        findings.add(
            verdict,
            message,
            component=link.device,
            evidence=link.changes.lines,
            threshold="ib.flaps",
            measured=recent,
            expected=limit,
        )


def is_rail(device: str, node: Node) -> bool:
    """A device that is no longer listed is taken for a rail, if the node has any."""

    def among(ports: list[Port]) -> bool:
        return any(device in (port.pci, port.device) for port in ports)

    ports = node.gather(PORTS)
    rails = rails_of(ports, node.thresholds.ib)
    return among(rails) or (bool(rails) and not among(ports.ib))


def report(events: list[network.Event], findings: Findings) -> None:
    for event in events:
        if event.kind.verdict != Verdict.HEALTHY:
            message = f"{event.kind.meaning} ({counted(len(event.entries), 'message')})"
            findings.add(event.kind.verdict, message, component=event.device, evidence=event.entries.lines)
