"""That every EFA device is there, free of errors, and carries traffic."""

import pytest

import nodeproof
from nodeproof import Findings, Node, Thresholds
from nodeproof.fleet.cards import usual_counts
from nodeproof.hardware.base import Host
from nodeproof.hardware.rdma import counters
from nodeproof.hardware.rdma.facts import Port, Ports
from nodeproof.hardware.rdma.libfabric import FI_INFO, PINGPONG, Ping, Pings, Providers
from nodeproof.hardware.rdma.sysfs import PORTS
from nodeproof.model.text import counted, duration

pytestmark = pytest.mark.efa

ports = nodeproof.probe(PORTS)
ports_after_load = nodeproof.probe(PORTS.after_load())
providers = nodeproof.probe(FI_INFO)
pings = nodeproof.probe(PINGPONG)


@pytest.fixture(autouse=True)
def efa_is_used(thresholds: Thresholds) -> None:
    if thresholds.efa.unused:
        pytest.skip("efa.count is 0")


@pytest.fixture
def cards(ports: Ports) -> list[Port]:
    if not ports.efa:
        pytest.skip("no EFA device is listed")
    return ports.efa


@pytest.fixture(scope="session")
def usual_efas(nodeproof_hosts: list[Host]) -> dict[str, int]:
    return usual_counts(nodeproof_hosts, lambda identity: len(identity.efas))


def hold_count(count: int, usual: int, thresholds: Thresholds, findings: Findings) -> None:
    """Interfaces are attached at launch, so only the site or like nodes can tell that one was lost."""
    efa = thresholds.efa
    key = "efa.most" if efa.count is None else "efa.count"
    expected = (efa.most or 0) if efa.count is None else efa.count
    if count < expected and (efa.count is not None or thresholds.set_by_site(key)):
        findings.add("reboot", f"{count} of {expected} EFA devices", threshold=key, measured=count, expected=expected)
    elif count < usual and efa.count is None:
        message = f"{count} EFA devices, where most like nodes have {usual}"
        findings.add("reboot", message, threshold="like nodes' EFA devices", measured=count, expected=usual)
    elif count < expected:
        message = (
            f"{count} of the {expected} EFA devices that this type can have. It may have been launched so: "
            f"attach the rest, or set efa.count = {count} if that is meant"
        )
        findings.add("inconclusive", message, threshold=key, measured=count, expected=expected)


def test_efa_count(node: Node, ports: Ports, usual_efas: dict[str, int], findings: Findings) -> None:
    """The node has all of its EFA devices, and the driver has started each.

    Verdicts: `reboot` when it has fewer than the site says, than most like nodes or than its PCI bus shows;
        `inconclusive` when it may have been launched with fewer, or the driver is not loaded
    Thresholds: `efa.count`, `efa.most`
    Run against: reconstructed output, simulation
    """
    host, count = node.host, len(ports.efa)
    if host.from_file and not count:
        pytest.skip("the file lists no EFA device")
    for what in ("EFA driver", "EFA installer"):
        if what in ports.versions:
            findings.version(what, ports.versions[what])
    findings.metric("efa.devices", count, "devices")
    on_bus = len(host.identity.efas)
    if ports.problem:
        findings.add("inconclusive", ports.problem)
    elif count < on_bus and (not count or host.identity.contained):
        message = f"the driver shows {count} of {on_bus} EFA devices: load the efa module, or expose the devices"
        findings.add("inconclusive", message)
    elif count < on_bus:
        idle = sorted({card.address for card in host.identity.efas} - {port.pci for port in ports.efa})
        message = f"the driver has started {count} of the {on_bus} EFA devices on the PCI bus"
        findings.add("reboot", message, component=", ".join(idle), threshold="PCI bus", measured=count, expected=on_bus)
    else:
        hold_count(count, usual_efas.get(host.kind, 0), node.thresholds, findings)


def test_efa_provider(node: Node, providers: Providers, findings: Findings) -> None:
    """libfabric's EFA provider offers every device. Without it, NCCL falls back on TCP and says nothing.

    Verdicts: `inconclusive` when the provider or a device is missing; for a saved file, as `efa_count`
    Thresholds: `efa.provider`
    Run against: captured output, the real fi_info over real SSH, simulation
    """
    provider = node.thresholds.efa.provider
    offered = providers.devices(provider)
    if providers.version:
        findings.version("libfabric", providers.version)
    if providers.cut_off:
        findings.add("inconclusive", "fi_info's output is cut off")
    elif not offered:
        message = f"libfabric has no {provider} device: attach one, and run AWS's EFA installer"
        findings.add("inconclusive", message, evidence=providers.error)
    elif node.host.from_file:
        findings.metric("efa.devices", len(offered), "devices")
        hold_count(len(offered), 0, node.thresholds, findings)
    elif provider == "efa" and (hidden := [p.device for p in node.gather(PORTS).efa if p.device not in offered]):
        message = "libfabric does not offer it: check FI_EFA_IFACE and the access to /dev/infiniband"
        findings.add("inconclusive", message, component=", ".join(hidden))


def test_efa_counters(node: Node, cards: list[Port], findings: Findings) -> None:
    """No EFA device has left a command of its driver unanswered, or has far more errors than the others.

    Verdicts: `reboot` when a command went unanswered; `monitor` when one device's total stands out
    Thresholds: `efa.errors`
    Run against: reconstructed output, simulation
    """
    if node.host.from_file and not any(card.counters for card in cards):
        pytest.skip("the file holds no counters")
    for card in cards:
        if all(card.counters.get(name) is None for name in (counters.EFA_UNANSWERED, *counters.EFA_ERRORS)):
            findings.add("inconclusive", "its error counters cannot be read", component=card.label)
        if node.host.watched:
            continue
        if lost := card.counters.get(counters.EFA_UNANSWERED):
            message = f"it left {counted(lost, 'command')} of its driver unanswered ({counters.EFA_UNANSWERED})"
            findings.add("reboot", message, component=card.label, threshold=counters.EFA_UNANSWERED, measured=lost)
        for name, meaning in counters.EFA_ERRORS.items():
            total, usual = card.counters.get(name) or 0, counters.usual_total(name, card, cards)
            if total > node.thresholds.efa.errors + 10 * usual:
                message = f"{total} {meaning} ({name}), against {usual} on other devices; no rise was measured"
                findings.add("monitor", message, component=card.label, threshold="efa.errors", measured=total)


@pytest.mark.windowed
def test_efa_counter_rise(
    node: Node, ports: Ports, cards: list[Port], ports_after_load: Ports, thresholds: Thresholds, findings: Findings
) -> None:
    """Every EFA device outlasts the load, and its error counters stay nearly still.

    Verdicts: `reboot` when a device vanished or stopped answering; `monitor` when errors rose, as a peer can cause
    Thresholds: `efa.errors`
    Run against: simulation
    """
    seconds = counters.seconds_between(ports, ports_after_load)
    allowed = thresholds.efa.errors + round(seconds)
    for card in cards:
        later = ports_after_load.again(card)
        rises = counters.rises(card, later) if later else {}
        if not later or rises.get(counters.EFA_UNANSWERED):
            message = f"it stopped answering its driver {node.host.span}"
            findings.add("reboot", message, component=card.label, threshold=counters.EFA_UNANSWERED)
        elif card.counters and not rises:
            findings.add("inconclusive", "its counters could not be read again", component=card.label)
        for name, meaning in counters.EFA_ERRORS.items():
            if (rise := rises.get(name, 0)) > allowed:
                message = f"{rise} {meaning} ({name}) in {duration(seconds)}, where {allowed} are allowed"
                findings.add(
                    "monitor", message, component=card.label, threshold="efa.errors", measured=rise, expected=allowed
                )


def test_efa_connectivity(node: Node, pings: Pings, findings: Findings) -> None:
    """fi_pingpong gets its messages back intact through each device, and the device's own counters see them pass.

    Verdicts: `replace` when one device corrupts data twice; `reboot` when one fails twice while most work;
        `inconclusive` when most fail, or the traffic did not use the card
    Thresholds: `efa.provider`, `efa.timeout`
    Run against: captured output, the real fi_pingpong on TCP over real SSH, simulation
    """
    provider = node.thresholds.efa.provider
    if provider != "efa":
        findings.add("healthy", f"efa.provider is {provider}, so no EFA device carried this traffic")
    if not pings.tries:
        findings.add("inconclusive", f"libfabric has no {provider} device to test")
    working = [device for device, tries in pings.tries.items() if tries and not tries[-1].failure]
    if untried := [device for device, tries in pings.tries.items() if not tries]:
        findings.add("inconclusive", f"{counted(len(untried), 'more device')} went untested, as the first all hung")
    for device, tries in pings.tries.items():
        if device in working:
            hold_ping(device, tries, findings)
        elif tries:
            last, alone = tries[-1], len(tries) > 1 and len(working) * 2 >= len(pings.tries)
            if alone and not any(ping.exchange.set_up for ping in tries):
                verdict = "replace" if all(ping.corrupt for ping in tries) else "reboot"
                message = f"fi_pingpong failed twice, and worked on {len(working)} other devices: {last.failure}"
                findings.add(verdict, message, component=device, evidence=last.exchange.lines, threshold="fi_pingpong")
            else:
                hint = "" if last.exchange.set_up else "; the security group must allow all traffic to and from itself"
                message = f"fi_pingpong failed: {last.failure}{hint * bool(device)}"
                findings.add("inconclusive", message, component=device, evidence=last.exchange.lines)


def hold_ping(device: str, tries: list[Ping], findings: Findings) -> None:
    first, last = tries[0], tries[-1]
    findings.metric("libfabric.latency", min(row.microseconds for row in last.rows), "us", component=device)
    if not device:
        findings.metric("libfabric.bandwidth", max(row.gigabits for row in last.rows), "Gb/s")
    if last.through_card is False:
        findings.add("inconclusive", "its traffic counters stood still, so the test went round it", component=device)
    if first.corrupt:
        findings.add("inconclusive", "data came back wrong once: test it again", component=device)
    elif first.failure and not first.exchange.set_up:
        findings.add("monitor", f"fi_pingpong worked only at the second try: {first.failure}", component=device)
