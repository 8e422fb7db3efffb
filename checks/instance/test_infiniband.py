"""That every InfiniBand or RoCE port of the compute fabric is there, up and at its rate."""

from typing import Any

import pytest

import nodeproof
from nodeproof import Findings, Node, NotApplicable, Part, Untested, Verdict
from nodeproof.hardware import counted
from nodeproof.hardware.rdma import PORTS, Port, Ports, rails_of

pytestmark = pytest.mark.infiniband

ports = nodeproof.probe(PORTS)

LINK = "the cable or the switch may be the cause"
UNUSED = "{} is down, and is taken to be unused: it is disabled, or has carried no traffic in this boot"


@pytest.mark.examines("port")
def test_ib_ports(node: Node, ports: Ports, findings: Findings) -> None:
    """The compute fabric has the ports that the profile or most like nodes have, active and at their full rate.

    Thresholds: `ib.ports`, `ib.rate`, `ib.devices`, `ib.addresses`
    Run against: captured output, a stand-in sysfs over real SSH, simulation
    Codes:
        port.down (reboot): A port has no link. Reseat or swap its cable, and check the switch. It is `monitor` if the
            port may be unused, and `inconclusive` if like nodes do not show that it should be up.
        port.slow (reboot): A link has trained below its rate. Reseat or swap its cable.
        port.missing (reboot): Too few ports have a link at the full rate.
        port.unlike (reboot): A port is down or slower than on most like nodes. It is `monitor` for Ethernet beside a
            compute fabric.
        port.rate (inconclusive): Every rail is slower than expected. Check the switches and `ib.rate`.
        port.no-link (inconclusive): No rail has a link. Check the cables and the switches.
        port.no-manager (inconclusive): A port waits for a subnet manager. Check that one runs.
        port.disputed (inconclusive): Some like nodes have a rail that this one lacks, but too few to decide.
        port.unread (inconclusive): The ports or their counters could not be read. Check the driver.
    """
    ib = node.thresholds.ib
    rails, wanted = rails_of(ports, ib), len(ib.devices or ib.addresses) if ib.ports is None else ib.ports
    if not ports.complete and not any(port.state for port in ports.ib):
        raise NotApplicable("the output shows the state of no InfiniBand or RoCE port")
    if firmware := sorted({port.firmware for port in rails if port.firmware}):
        findings.version("InfiniBand firmware", ", ".join(firmware))
    if "mlx5 driver" in ports.versions:
        findings.version("mlx5 driver", ports.versions["mlx5 driver"])
    findings.metric("ib.active_ports", sum(port.active for port in rails or ports.ib), "ports")
    if ports.problem:
        raise Untested(f"the list of ports is incomplete: {ports.problem}; read it again", code="port.unread")
    if not ports.ib and node.identity.connectx and wanted:
        message = "ConnectX cards are on the PCI bus, but none is an RDMA device: load mlx5_ib"
        raise Untested(message, code="port.unread")
    findings.examined(*(port.part for port in rails))

    in_use = bool(rails) and (bool(wanted) or any(port.was_used and not port.disabled for port in rails))
    if not any(port.linked for port in rails or ports.ib) and (in_use or not ports.complete):
        findings.add("inconclusive", f"no port of the compute fabric has a link; {LINK}", code="port.no-link")
        return
    if rails or wanted:
        hold_rails(node, rails, wanted, findings)
    else:
        findings.add("healthy", "no compute fabric is expected or found, so no port was judged")
    hold_other_ports(node, ports, rails, findings)
    if not ports.complete:
        compare_by_name(ports, rails, findings)
    if not wanted or "ib.ports" in node.identity.peers.learnt:
        report_disputed(node, rails, findings)


def hold_rails(node: Node, rails: list[Port], wanted: int, findings: Findings) -> None:
    ib = node.thresholds.ib
    best = max((port.rate or 0 for port in rails if port.linked), default=0)
    good = [port for port in rails if port.active and (port.rate or best) >= min(best, ib.rate or best)]
    if ib.rate and 0 < best < ib.rate:
        by = "most like nodes reach" if "ib.rate" in node.identity.peers.learnt else "ib.rate is"
        message = f"no port is faster than {best:g} Gb/s, and {by} {ib.rate:g}: check the cables and the switches"
        findings.add("inconclusive", message, code="port.rate", threshold="ib.rate", measured=best, expected=ib.rate)
    odd, short = [port for port in rails if port not in good], len(good) < wanted
    # With as many like cards as there should be rails, and nearly all in use, the rest are not spare.
    no_spares = len(rails) == wanted and len(odd) * 4 <= wanted
    accounted = len(good)
    for port in odd:
        needed = short and (no_spares or port.address in ib.addresses)
        if wanted and not short and port.linked:
            continue
        if port.linked and not port.active:
            message = f"it has a link but is stuck in {port.state}: no subnet manager has configured it"
            verdict = report(findings, Verdict.INCONCLUSIVE, message, "port.no-manager", port)
        elif port.linked:
            message = f"it runs at {port.rate:g} Gb/s, and its like at {best:g}; {LINK}"
            verdict = Verdict.REBOOT if needed else Verdict.MONITOR
            report(findings, verdict, message, "port.slow", port, measured=port.rate, expected=best)
        elif needed and port.enabled is False:
            message = f"its interface is set down: `sudo ip link set {port.interface} up`"
            verdict = report(findings, Verdict.INCONCLUSIVE, message, "port.down", port)
        else:
            second = len(odd) * 2 >= len(rails) and any(map(port.shares_card, good))
            verdict = Verdict.REBOOT if needed else weigh_down(node, port, wanted, len(good), second=second)
            report_down(node, port, verdict, len(good), findings)
            if verdict == Verdict.HEALTHY and not wanted and not any(map(port.shares_card, good)):
                findings.untested(UNUSED.format(port.label))
        accounted += not verdict.accepted
    if accounted < wanted:
        absent = sorted(set(ib.addresses) - {port.address for port in rails}) if len(rails) < wanted else []
        absent = absent if len(absent) == wanted - len(rails) else []
        # The profile's number may be a guess, and like nodes that have these very ports prove it.
        confirmed = "ib.addresses" in node.identity.peers.learnt and "ib.ports" in node.identity.peers.stated
        message = f"{len(good)} of {wanted} ports have a link at the full rate"
        findings.add(
            "reboot",
            f"{message}; there is no port at {', '.join(absent)}" if absent else message,
            code="port.missing",
            part=Part("", pci=absent[0].partition("/")[0], kind="port") if absent else None,
            evidence=[f"{port.label} at {port.address}: {port.status}" for port in rails],
            threshold="" if confirmed else "ib.ports",
            measured=len(good),
            expected=wanted,
        )


def weigh_down(node: Node, port: Port, wanted: int, good: int, *, second: bool) -> Verdict:
    """For a port that is built like the rails and is down, where nothing says that this very one must be up."""
    peers = node.identity.peers
    has_peers = peers.count > 0 and node.identity.links is not None
    # Unless its interface says so, an Ethernet port that is Disabled may only have lost its link.
    switched_off = port.disabled and (has_peers or port.layer != "Ethernet" or port.enabled is False)
    if port.was_used and not switched_off:
        if wanted and good >= wanted and "ib.ports" not in peers.learnt:
            return Verdict.MONITOR
        return Verdict.REBOOT if good < wanted or (good and not has_peers) else Verdict.INCONCLUSIVE
    unused = (wanted and good >= wanted) or (has_peers and not wanted and (switched_off or port.was_used is False))
    return Verdict.HEALTHY if second or unused else Verdict.MONITOR


def report_down(node: Node, port: Port, verdict: Verdict, good: int, findings: Findings) -> None:
    state = f"it is {port.status}" + (f" at {port.address}" if port.pci else "")
    if verdict == Verdict.HEALTHY:
        return
    if port.address in node.thresholds.ib.addresses and "ib.addresses" in node.identity.peers.learnt:
        message = f"{state}, where most like nodes have an active port; {LINK}"
    elif verdict == Verdict.INCONCLUSIVE:
        message = f"{state}, and was in use in this boot; {LINK}. If it is unused now, disable it"
    else:
        message = f"{state}, with {counted(good, 'like port')} active; {LINK}"
    report(findings, verdict, message, "port.down", port)


def hold_other_ports(node: Node, ports: Ports, rails: list[Port], findings: Findings) -> None:
    """Those for storage, for management and for nothing. One that is down everywhere may be a rail that all lost."""
    peers, ib = node.identity.peers, node.thresholds.ib
    stated = bool(ib.ports or ib.devices) and "ib.ports" not in peers.learnt
    active = [port for port in ports.ib if port.active]
    for port in ports.ib:
        if port in rails or port.bridge or (port.virtual and not any(rail.virtual for rail in rails)):
            continue
        like_rails = not stated and any((rail.layer, rail.model) == (port.layer, port.model) for rail in rails)
        if not port.linked and port.was_used and not port.disabled:
            report_down(node, port, Verdict.INCONCLUSIVE if like_rails else Verdict.MONITOR, len(rails), findings)
        elif not port.linked and like_rails and not any(map(port.shares_card, active)):
            findings.untested(UNUSED.format(port.label))
        if peers.count > 1 and port.pci and not port.virtual:
            aside = stated or (port.layer == "Ethernet" and bool(rails or ports.efa))
            findings.alike(
                "port.unlike",
                f"the link rate in Gb/s at {port.address}",
                f"{(port.rate or 0) if port.linked else 0:g}",
                part=port.part,
                verdict="monitor" if aside else "reboot",
                fix="check its cable and the switch",
                least=True,
            )


def compare_by_name(ports: Ports, rails: list[Port], findings: Findings) -> None:
    """Listings give no addresses, and nothing else is known of their nodes."""
    for port in (port for port in ports.ib if port.state and (port.rate or not port.linked)):
        verdict = "monitor" if port not in rails else "inconclusive" if port.linked else "reboot"
        what, rate = f"the link rate in Gb/s of {port.label}", f"{port.rate if port.linked else 0:g}"
        fix = "check its cable and the switch"
        findings.alike("port.unlike", what, rate, part=port.part, verdict=verdict, fix=fix, least=True)


def report_disputed(node: Node, rails: list[Port], findings: Findings) -> None:
    if links := node.identity.peers.disputed_links:
        places = ", ".join(link.address for link in links if link.address)
        message = (
            f"it lacks {counted(len(links), 'rail')} of {links[0].rate:g} Gb/s that some like nodes have"
            f"{f' ({places})' if places else ''}, but too few nodes agree to say which is right: "
            "check its cables, or set ib.ports and ib.rate"
        )
        own = [port.part for port in rails if port.address == links[0].address]
        findings.add("inconclusive", message, code="port.disputed", kind="untested", part=own[0] if own else None)


def report(findings: Findings, verdict: Verdict, message: str, code: str, port: Port, **figures: Any) -> Verdict:
    findings.add(
        verdict, message, code=code, part=port.part, evidence=port.lines(), reproduce=port.reproduce, **figures
    )
    return verdict


def test_ib_card_count(node: Node, findings: Findings) -> None:
    """The PCI bus has as many ConnectX functions as that of most like nodes.

    Run against: a stand-in sysfs over real SSH, simulation
    Codes:
        card.missing (reboot): A network card is gone from the PCI bus. Reboot; if it stays gone, reseat or replace
            it. It is `monitor` if the compute fabric is whole without it.
    """
    if node.identity.peers.count < 2:
        raise NotApplicable("there are too few like nodes to compare with")
    if absent := [device for device in node.identity.peers.absent if device.vendor == "15b3"]:
        ib = node.thresholds.ib
        rails = rails_of(node.gather(PORTS), ib)
        short = len(rails) < ib.ports if ib.ports else bool(rails)
        places = ", ".join(device.address for device in absent if device.address)
        message = f"the PCI bus lacks {counted(len(absent), 'ConnectX function')} that most like nodes have"
        findings.add(
            "reboot" if short else "monitor",
            f"{message}, at {places}" if places else message,
            code="card.missing",
            part=Part("", pci=absent[0].address, kind="card"),
            evidence=[f"on the PCI bus: {' '.join(device.address for device in node.identity.connectx) or 'none'}"],
            reproduce="lspci -d 15b3:",
        )
