"""Loopback bandwidth and latency through each network card."""

from statistics import fmean, median
from typing import Any

import pytest

import nodeproof
from nodeproof import Findings, Node, NotApplicable, Part, Thresholds
from nodeproof.hardware.rdma import EFA_SPEEDS, IB_SPEEDS, PORTS, Speed, Speeds, rails_of

pytestmark = pytest.mark.tool("perftest")

efa_speeds = nodeproof.probe(EFA_SPEEDS)
ib_speeds = nodeproof.probe(IB_SPEEDS)

# Below these message sizes the CPU sets the bandwidth, and above the last the size sets the latency.
LARGE = {"efa": 8192, "ib": 65536}
SMALL = 256
ONE_CORE = 100
"""Gb/s. A faster card is not filled by one core's sends."""


@pytest.fixture
def efa_cards(node: Node) -> list[Part]:
    """Empty where only perftest's output is known, as is `ib_rails`."""
    if not node.identity.kernel:
        return []
    if node.thresholds.efa.unused or not (cards := node.gather(PORTS).efa):
        raise NotApplicable("it uses no EFA device")
    return [card.part for card in cards]


@pytest.fixture
def ib_rails(node: Node) -> list[Part]:
    if not node.identity.kernel:
        return []
    if not (active := [port for port in rails_of(node.gather(PORTS), node.thresholds.ib) if port.active]):
        raise NotApplicable("no port of a compute fabric is active")
    # A port with a slower link is slower for a known reason, which `ib_ports` judges.
    best = max(port.rate or 0 for port in active)
    return [port.part for port in active if (port.rate or 0) == best]


@pytest.mark.efa
@pytest.mark.examines("efa")
def test_efa_speed(efa_cards: list[Part], efa_speeds: Speeds, thresholds: Thresholds, findings: Findings) -> None:
    """Each EFA device moves data about as fast as the node's others, and meets the profile's bandwidth and latency.

    Thresholds: `efa.share`, `efa.bandwidth`, `efa.latency`, `efa.rate`
    Run against: reconstructed output, a stand-in program over real SSH, simulation
    Codes:
        card.slow (replace): One card is far slower than the node's others, twice. Measured once, it is `monitor`.
        card.bandwidth (replace): One card is under the floor twice. If all are, it is `inconclusive`.
        card.latency (monitor): A card's latency is high.
        card.no-traffic (reboot): perftest failed twice on one card, while most worked.
        card.retried (monitor): perftest worked only at the second try.
        card.untested (inconclusive): perftest gave no result that can be judged.
    """
    hold("efa", efa_cards, efa_speeds, thresholds, findings)
    largest = max((size for speed in efa_speeds.values() for size in speed.bandwidth), default=0)
    if efa_cards and 0 < largest <= LARGE["efa"] and (thresholds.efa.rate or 0) > ONE_CORE:
        message = "ib_read_bw -c SRD does not work here, and small sends cannot show a slow card: update perftest"
        findings.add("inconclusive", message, code="card.untested", kind="untested")


@pytest.mark.infiniband
def test_ib_speed(ib_rails: list[Part], ib_speeds: Speeds, thresholds: Thresholds, findings: Findings) -> None:
    """Each rail writes about as fast as the node's others, and meets the profile's bandwidth and latency.

    Thresholds: `ib.share`, `ib.bandwidth`, `ib.latency`
    Run against: captured output, a stand-in program over real SSH, simulation
    """
    hold("ib", ib_rails, ib_speeds, thresholds, findings)


def hold(fabric: str, cards: list[Part], speeds: Speeds, thresholds: Thresholds, findings: Findings) -> None:
    """Each of `cards` must have both figures. With none given, the devices are those that `speeds` names."""
    parts = cards or [Part(device, kind="efa" if fabric == "efa" else "port") for device in speeds]
    own = {part: speeds.get(part.component, Speed()) for part in parts}
    done = {part: s for part, s in own.items() if (s.bandwidths and s.latencies if cards else not s.failures)}
    for part, speed in own.items():
        last = speed.failures[-1] if speed.failures else "it was not reached"
        if part in done:
            findings.examined(part)
            others = [other for name, other in done.items() if name != part]
            hold_bandwidth(fabric, part, speed, others, thresholds, findings)
            hold_latency(fabric, part, speed, others, thresholds, findings)
            if speed.failures and not speed.set_up:
                message = f"perftest worked only at the second try: {last}"
                findings.add("monitor", message, code="card.retried", part=part)
        elif len(speed.failures) > 1 and not speed.set_up and len(done) * 2 >= len(own):
            message = f"perftest failed twice, and worked on {len(done)} other devices: {last}"
            findings.add(
                "reboot", message, code="card.no-traffic", part=part, evidence=speed.evidence, reproduce=speed.reproduce
            )
        else:
            message = f"perftest gave no result: {last}; run it by hand on this device"
            findings.add(
                "inconclusive", message, code="card.untested", kind="untested", part=part, evidence=speed.evidence
            )


def hold_bandwidth(
    fabric: str, part: Part, speed: Speed, others: list[Speed], thresholds: Thresholds, findings: Findings
) -> None:
    if not speed.bandwidths:
        return
    limits = thresholds.efa if fabric == "efa" else thresholds.ib
    peak, size, device = speed.peak, max(speed.bandwidth), part.component
    floor = limits.bandwidth if size >= LARGE[fabric] else None
    findings.metric(f"{fabric}.bandwidth.max", peak, "Gb/s", component=device, better="higher", limit=floor)
    findings.metric(f"{fabric}.bandwidth.mean", fmean(speed.bandwidth.values()), "Gb/s", component=device)
    peaks = [other.peak for other in others if size in other.bandwidth]
    usual, repeated = median(peaks or [0]), len(speed.bandwidths) > 1
    seen = f"{peak:.1f} Gb/s, {'at best in two runs' if repeated else 'measured once'}"
    figures: dict[str, Any] = {"part": part, "measured": peak, "evidence": speed.evidence, "reproduce": speed.reproduce}
    if peak < (least := usual * limits.share / 100):
        verdict = "replace" if repeated and len(peaks) > 1 else "monitor"
        message = f"{seen}; the node's other devices reach {usual:.1f}"
        findings.add(verdict, message, code="card.slow", threshold=f"{fabric}.share", expected=least, **figures)
    if floor and peak < floor:
        verdict = "replace" if repeated and usual >= floor else "inconclusive"
        message = f"{seen}; at least {floor:g} is expected"
        findings.add(
            verdict, message, code="card.bandwidth", threshold=f"{fabric}.bandwidth", expected=floor, **figures
        )
    elif not peak:
        findings.add(
            "inconclusive", "no data got through: run it again", code="card.untested", kind="untested", part=part
        )
    elif not floor and not peaks:
        findings.add("healthy", f"{seen}; there is no floor or other device to hold it against", part=part)


def hold_latency(
    fabric: str, part: Part, speed: Speed, others: list[Speed], thresholds: Thresholds, findings: Findings
) -> None:
    if not speed.latencies:
        return
    limits = thresholds.efa if fabric == "efa" else thresholds.ib
    typical, size, device = list(speed.latency.values()), min(speed.latency), part.component
    least, ceiling = min(typical), limits.latency if size <= SMALL else None
    findings.metric(f"{fabric}.latency.min", least, "us", component=device, better="lower", limit=ceiling)
    findings.metric(f"{fabric}.latency.max", max(typical), "us", component=device)
    findings.metric(f"{fabric}.latency.mean", fmean(typical), "us", component=device)
    if slowest := speed.times.get("max"):
        findings.metric(f"{fabric}.latency.worst", max(slowest.values()), "us", component=device)
    usual = median([min(other.latency.values()) for other in others if size in other.latency] or [least])
    if ceiling and least > ceiling:
        message, key = f"its latency is {least:.1f} us, and at most {ceiling:g} is expected", f"{fabric}.latency"
        findings.add(
            "monitor", message, code="card.latency", part=part, threshold=key, measured=least, expected=ceiling
        )
    elif least > 2 * usual:
        message = f"its latency is {least:.1f} us, and the others' {usual:.1f}"
        findings.add("monitor", message, code="card.latency", part=part)
