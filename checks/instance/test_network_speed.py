"""Loopback bandwidth and latency through each network card."""

from statistics import fmean, median

import pytest

import nodeproof
from nodeproof import Findings, Node, Thresholds
from nodeproof.hardware.rdma.perftest import EFA_SPEEDS, IB_SPEEDS, Speed, Speeds
from nodeproof.hardware.rdma.rails import rails_of, top_rate
from nodeproof.hardware.rdma.sysfs import PORTS
from nodeproof.thresholds.sections.fabric import Efa, Ib

pytestmark = pytest.mark.tool("perftest")

efa_speeds = nodeproof.probe(EFA_SPEEDS)
ib_speeds = nodeproof.probe(IB_SPEEDS)

# Below these message sizes the CPU sets the bandwidth, and above the last the size sets the latency.
LARGE = {"efa": 8192, "ib": 65536}
SMALL = 256
ONE_CORE = 100
"""Gb/s. A faster card is not filled by one core's sends."""


@pytest.fixture
def efa_cards(node: Node) -> list[str]:
    """Empty for a saved file, as is `ib_rails`."""
    if node.host.from_file:
        return []
    if node.thresholds.efa.unused or not (cards := node.gather(PORTS).efa):
        pytest.skip("it uses no EFA device")
    return [card.label for card in cards]


@pytest.fixture
def ib_rails(node: Node) -> list[str]:
    if node.host.from_file:
        return []
    if not (active := [port for port in rails_of(node.gather(PORTS), node.thresholds.ib) if port.active]):
        pytest.skip("no port of a compute fabric is active")
    # A port with a slower link is slower for a known reason, which `ib_ports` judges.
    return [port.label for port in active if (port.rate or 0) == top_rate(active)]


@pytest.mark.efa
def test_efa_speed(efa_cards: list[str], efa_speeds: Speeds, thresholds: Thresholds, findings: Findings) -> None:
    """Each EFA device moves data about as fast as the node's others, and meets the profile's bandwidth and latency.

    Verdicts: `replace` when one is far slower than the others, twice; `reboot` when one fails twice while most work;
        `monitor` when latency is high or a guessed floor is missed; `inconclusive` when all fail or miss the floor
    Thresholds: `efa.share`, `efa.bandwidth`, `efa.latency`, `efa.rate`
    Run against: reconstructed output, a stand-in program over real SSH, simulation
    """
    hold("efa", efa_cards, efa_speeds, thresholds.efa, findings)
    largest = max((size for speed in efa_speeds.values() for size in speed.bandwidth), default=0)
    if efa_cards and 0 < largest <= LARGE["efa"] and (thresholds.efa.rate or 0) > ONE_CORE:
        message = "ib_read_bw -c SRD does not work here, and small sends cannot show a slow card: update perftest"
        findings.add("inconclusive", message)


@pytest.mark.infiniband
def test_ib_speed(ib_rails: list[str], ib_speeds: Speeds, thresholds: Thresholds, findings: Findings) -> None:
    """Each rail writes about as fast as the node's others, and meets the profile's bandwidth and latency.

    Verdicts: `replace` when one is far slower than the others, twice; `reboot` when one fails twice while most work;
        `monitor` when latency is high or a guessed floor is missed; `inconclusive` when all fail or miss the floor
    Thresholds: `ib.share`, `ib.bandwidth`, `ib.latency`
    Run against: captured output, a stand-in program over real SSH, simulation
    """
    hold("ib", ib_rails, ib_speeds, thresholds.ib, findings)


def hold(fabric: str, devices: list[str], speeds: Speeds, limits: Efa | Ib, findings: Findings) -> None:
    live = bool(devices)
    speeds = {device: speeds.get(device, Speed()) for device in devices} or speeds
    done = {d: s for d, s in speeds.items() if (s.bandwidths and s.latencies if live else not s.failures)}
    for device, speed in speeds.items():
        last = speed.failures[-1] if speed.failures else "it was not reached"
        if device in done:
            others = [other for name, other in done.items() if name != device]
            hold_bandwidth(fabric, device, speed, others, limits, findings)
            hold_latency(fabric, device, speed, others, limits, findings)
            if speed.failures and not speed.set_up:
                findings.add("monitor", f"perftest worked only at the second try: {last}", component=device)
        elif len(speed.failures) > 1 and not speed.set_up and len(done) * 2 >= len(speeds):
            message = f"perftest failed twice, and worked on {len(done)} other devices: {last}"
            findings.add("reboot", message, component=device, evidence=speed.evidence, threshold="perftest")
        else:
            findings.add("inconclusive", f"perftest gave no result: {last}", component=device, evidence=speed.evidence)


def hold_bandwidth(
    fabric: str, device: str, speed: Speed, others: list[Speed], limits: Efa | Ib, findings: Findings
) -> None:
    if not speed.bandwidths:
        return
    peak, size = speed.peak, max(speed.bandwidth)
    floor = limits.bandwidth if size >= LARGE[fabric] else None
    findings.metric(f"{fabric}.bandwidth.max", peak, "Gb/s", component=device, better="higher", limit=floor)
    findings.metric(f"{fabric}.bandwidth.mean", fmean(speed.bandwidth.values()), "Gb/s", component=device)
    peaks = [other.peak for other in others if size in other.bandwidth]
    usual, repeated = median(peaks or [0]), len(speed.bandwidths) > 1
    seen = f"{peak:.1f} Gb/s, {'at best in two runs' if repeated else 'measured once'}"
    if peak < (least := usual * limits.share / 100):
        verdict = "replace" if repeated and len(peaks) > 1 else "monitor"
        message = f"{seen}; the node's other devices reach {usual:.1f}"
        findings.add(verdict, message, component=device, threshold=f"{fabric}.share", measured=peak, expected=least)
    if floor and peak < floor:
        verdict = "replace" if repeated and usual >= floor else "inconclusive"
        message = f"{seen}; at least {floor:g} is expected"
        findings.add(verdict, message, component=device, threshold=f"{fabric}.bandwidth", measured=peak, expected=floor)
    elif not peak:
        findings.add("inconclusive", "no data got through", component=device)
    elif not floor and not peaks:
        findings.add("healthy", f"{seen}; there is no floor or other device to hold it against", component=device)


def hold_latency(
    fabric: str, device: str, speed: Speed, others: list[Speed], limits: Efa | Ib, findings: Findings
) -> None:
    if not speed.latencies:
        return
    typical, size = list(speed.latency.values()), min(speed.latency)
    least, ceiling = min(typical), limits.latency if size <= SMALL else None
    findings.metric(f"{fabric}.latency.min", least, "us", component=device, better="lower", limit=ceiling)
    findings.metric(f"{fabric}.latency.max", max(typical), "us", component=device)
    findings.metric(f"{fabric}.latency.mean", fmean(typical), "us", component=device)
    if slowest := speed.times.get("max"):
        findings.metric(f"{fabric}.latency.worst", max(slowest.values()), "us", component=device)
    usual = median([min(other.latency.values()) for other in others if size in other.latency] or [least])
    if ceiling and least > ceiling:
        message, key = f"its latency is {least:.1f} us, and at most {ceiling:g} is expected", f"{fabric}.latency"
        findings.add("monitor", message, component=device, threshold=key, measured=least, expected=ceiling)
    elif least > 2 * usual:
        findings.add("monitor", f"its latency is {least:.1f} us, and the others' {usual:.1f}", component=device)
