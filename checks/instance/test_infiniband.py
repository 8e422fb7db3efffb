"""That every InfiniBand or RoCE port of the compute fabric is up, at its rate, and free of errors."""

import pytest

import nodeproof
from nodeproof import Findings, Node, Thresholds, Verdict
from nodeproof.fleet.cards import connectx_functions, usual_counts
from nodeproof.hardware.base import Host
from nodeproof.hardware.rdma import counters
from nodeproof.hardware.rdma.facts import Port, Ports
from nodeproof.hardware.rdma.rails import rails_of, top_rate
from nodeproof.hardware.rdma.sysfs import PORTS
from nodeproof.model.text import duration

pytestmark = pytest.mark.infiniband

ports = nodeproof.probe(PORTS)
ports_after_load = nodeproof.probe(PORTS.after_load())

LINK = "the cable or the switch may be the cause"


@pytest.fixture
def rails(ports: Ports, thresholds: Thresholds) -> list[Port]:
    return rails_of(ports, thresholds.ib)


@pytest.fixture(scope="session")
def usual_functions(nodeproof_hosts: list[Host]) -> dict[str, int]:
    return usual_counts(nodeproof_hosts, connectx_functions)


def test_ib_ports(node: Node, ports: Ports, rails: list[Port], findings: Findings) -> None:
    """The compute fabric has as many ports active, at their full rate, as it should.

    Verdicts: `reboot` when a rail is down, slow or missing; `inconclusive` when one waits for a subnet manager, or
        none is up; `monitor` when a port that may be unused by design is down or slow
    Thresholds: `ib.ports`, `ib.rate`, `ib.devices`
    Run against: captured output, a stand-in sysfs over real SSH, simulation
    """
    host, ib = node.host, node.thresholds.ib
    wanted = len(ib.devices) if ib.ports is None else ib.ports
    if host.from_file and not any(port.state for port in ports.ib):
        pytest.skip("the file shows the state of no InfiniBand or RoCE port")
    if firmware := sorted({port.firmware for port in rails if port.firmware}):
        findings.version("InfiniBand firmware", ", ".join(firmware))
    if "mlx5 driver" in ports.versions:
        findings.version("mlx5 driver", ports.versions["mlx5 driver"])
    findings.metric("ib.active_ports", sum(port.active for port in rails or ports.ib), "ports")
    if ports.problem:
        findings.add("inconclusive", f"the list of ports is incomplete: {ports.problem}")
    elif not ports.ib and host.identity.connectx and wanted:
        findings.add("inconclusive", "ConnectX cards are on the PCI bus, but none is an RDMA device: load mlx5_ib")
    elif not any(port.linked for port in rails or ports.ib) and (host.from_file or (wanted and rails)):
        findings.add("inconclusive", f"no port of the compute fabric has a link; {LINK}")
    elif not rails and not wanted:
        findings.add("healthy", "no compute fabric is expected or found, so no port was judged")
    else:
        hold_rails(rails, wanted, node.thresholds, findings)


def hold_rails(rails: list[Port], wanted: int, thresholds: Thresholds, findings: Findings) -> None:
    best, rate = top_rate(rails), thresholds.ib.rate
    good = [port for port in rails if port.active and (port.rate or best) >= min(best, rate or best)]
    if rate and 0 < best < rate:
        message = f"no port is faster than {best:g} Gb/s, and {rate:g} is expected: check the switches and ib.rate"
        findings.add("inconclusive", message, threshold="ib.rate", measured=best, expected=rate)
    if wanted and len(good) >= wanted:
        return
    odd = [port for port in rails if port not in good]
    # With as many like cards as there should be rails, and nearly all in use, the rest are not spare.
    no_spares = len(rails) == wanted and len(odd) * 4 <= wanted
    for port in odd:
        went_down = bool(good and port.counters.get("link_downed")) and not port.linked
        verdict = "reboot" if no_spares or went_down else "monitor"
        if port.linked and not port.active:
            message = f"it has a link but is stuck in {port.state}: no subnet manager has configured it"
            findings.add("inconclusive", message, component=port.label, threshold="subnet manager")
        elif port.linked:
            message = f"it runs at {port.rate:g} Gb/s, and its like at {best:g}; {LINK}"
            findings.add(verdict, message, component=port.label, threshold="rate", measured=port.rate, expected=best)
        elif not went_down and len(odd) * 2 >= len(rails) and any(map(port.shares_card, good)):
            findings.add("healthy", "it is its card's second port, and taken to be unused", component=port.label)
        else:
            message = f"it is {port.status}, with {len(good)} like ports active; {LINK}"
            findings.add(verdict, message, component=port.label, threshold="port state")
    count = len(good) + sum(port.linked and not port.active for port in rails)
    if count < wanted:
        message = f"{count} of {wanted} ports have a link at the full rate"
        findings.add("reboot", message, threshold="ib.ports", measured=count, expected=wanted)


def test_ib_card_count(node: Node, usual_functions: dict[str, int], findings: Findings) -> None:
    """The PCI bus has as many ConnectX functions as that of most like nodes.

    Verdicts: `reboot` when a card of the compute fabric is gone; `monitor` when the fabric is whole without it
    Run against: simulation
    """
    count, usual = connectx_functions(node.host.identity), usual_functions.get(node.host.kind)
    if usual is None:
        pytest.skip("there are too few like nodes to compare with")
    if count < usual:
        ib = node.thresholds.ib
        rails = rails_of(node.gather(PORTS), ib)
        short = len(rails) < ib.ports if ib.ports else bool(rails)
        message = f"{count} ConnectX functions are on the PCI bus, where most like nodes have {usual}"
        findings.add("reboot" if short else "monitor", message, threshold="PCI bus", measured=count, expected=usual)


def test_ib_counters(node: Node, ports: Ports, rails: list[Port], findings: Findings) -> None:
    """No port's error totals stand out from the others', and every counter can still count.

    Verdicts: `monitor` when a total stands out or is at its ceiling; `inconclusive` when a rail's cannot be read
    Run against: captured output, a stand-in sysfs over real SSH, simulation
    """
    from_file = node.host.from_file
    others = [port for port in ports.ib if port not in rails and port.state != "DOWN" and not port.bridge]
    watched = [port for port in rails if port.linked] + (others if from_file else [])
    if not watched or (from_file and not any(port.counters for port in watched)):
        pytest.skip("no counters of a fabric port are shown")
    for port in watched:
        unknown = [name for name in counters.LINK if port.counters.get(name) is None]
        readable = any(port.counters.get(name) is not None for name in counters.LINK | counters.TRANSPORT)
        if not readable and (port in rails or not rails):
            findings.add("inconclusive", "none of its error counters can be read", component=port.label)
        elif unknown and port.layer != "Ethernet":
            verdict = "monitor" if len(unknown) == len(counters.LINK) else "healthy"
            findings.add(verdict, f"not judged, as they cannot be read: {', '.join(unknown)}", component=port.label)
        full = counters.saturated(port)
        if stuck := [name for name in full if name in counters.LINK]:
            message = f"{', '.join(stuck)} stopped at the ceiling, so no rise can show: clear it with perfquery -R"
            findings.add("monitor", message, component=port.label)
        for name, counter in () if node.host.watched else counters.LINK.items():
            total, usual = port.counters.get(name) or 0, counters.usual_total(name, port, watched)
            if name not in full and total >= counter.notable and total > min(10 * usual, 100 * counter.notable):
                message = f"{counter.meaning} ({name}): {total}, against {usual} on other ports"
                findings.add("monitor", f"{message}; no rise was measured, and {LINK}", component=port.label)
    if from_file:
        findings.add("healthy", "one reading shows totals only, so no rise was measured")


@pytest.mark.windowed
def test_ib_counter_rise(
    node: Node, ports: Ports, rails: list[Port], ports_after_load: Ports, thresholds: Thresholds, findings: Findings
) -> None:
    """Every rail stays up through the load, and its error counters stay nearly still.

    Verdicts: `replace` when symbol errors pass an hour's allowance; `reboot` when a link went down, flapped
        repeatedly or lost its integrity; `monitor` for one recovered drop and for lesser rises
    Thresholds: `ib.symbol_errors`, `ib.flaps`
    Run against: simulation
    """
    active = [port for port in rails if port.active]
    if not active:
        pytest.skip("no port of a compute fabric was active")
    seconds = counters.seconds_between(ports, ports_after_load)
    for port in active:
        later = ports_after_load.again(port)
        if not later or later.state == "DOWN" or (later.rate or 0) < (port.rate or 0):
            message = f"it went down or slowed {node.host.span}; {LINK}"
            findings.add("reboot", message, component=port.label, threshold="port state")
            continue
        rises = counters.rises(port, later)
        if not later.active or (port.counters and not rises):
            message = f"in the second reading it is {later.status or 'silent'}, with {len(rises)} readable counters"
            findings.add("inconclusive", message, component=port.label)
        if cleared := [name for name in counters.cleared(port, later) if name in counters.LINK]:
            findings.add("healthy", f"cleared during the run: {', '.join(cleared)}", component=port.label)
        for name, counter in (counters.LINK | counters.TRANSPORT).items():
            rise = rises.get(name, 0)
            verdict, key, limit = weigh(name, rise, seconds / 3600, thresholds)
            if rise and (verdict != Verdict.HEALTHY or (name in counters.LINK and name in counters.saturated(later))):
                cause = LINK if name in counters.LINK else "congestion or a peer may be the cause"
                message = f"{counter.meaning} ({name}) rose by {rise} in {duration(seconds)}; {cause}"
                verdict = max(verdict, Verdict.MONITOR)
                findings.add(verdict, message, component=port.label, threshold=key, measured=rise, expected=limit)


def weigh(name: str, rise: int, hours: float, thresholds: Thresholds) -> tuple[Verdict, str, int]:
    """The verdict for a counter's rise, with the threshold and the limit behind it."""
    ib = thresholds.ib
    if name == "symbol_error":
        # A few errors in a short run are no rate, so a whole hour's allowance must be used up.
        limit = round(ib.symbol_errors * max(hours, 1))
        lesser = Verdict.MONITOR if rise > max(ib.symbol_errors * hours, limit / 10) else Verdict.HEALTHY
        return Verdict.REPLACE if rise > limit else lesser, "ib.symbol_errors", limit
    if name == "link_downed":
        return Verdict.REBOOT if rise >= ib.flaps else Verdict.MONITOR, "ib.flaps", ib.flaps
    if name in counters.BROKEN_LINK:
        return Verdict.REBOOT, name, 0
    limit = (counters.LINK | counters.TRANSPORT)[name].notable
    return Verdict.MONITOR if rise >= limit else Verdict.HEALTHY, name, limit
