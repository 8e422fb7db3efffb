"""What a ConnectX card's firmware says of its links, in saved output of mlxlink."""

from collections.abc import Iterator

import pytest

import nodeproof
from nodeproof import Findings, Thresholds
from nodeproof.hardware.rdma import MLXLINK, LinkReport

pytestmark = pytest.mark.saved

links = nodeproof.probe(MLXLINK)

SWAP = "clean and reseat the cable at both ends, and swap it if that does not help"
MOST_ERRORS = 1e-12
"""The bit error rate that InfiniBand allows after correction."""
MOST_BEFORE_RESENDING = 1e-8
"""Where the link resends what it cannot correct, the effective rate is higher than the one that jobs see."""


def test_mlxlink(links: list[LinkReport], thresholds: Thresholds, findings: Findings) -> None:
    """Each link is active, its firmware sees no issue, and its error rates and transceiver are within their limits.

    Thresholds: `ib.rate`, `ib.flaps`
    Run against: captured output, reconstructed output
    Codes:
        port.signal (reboot): The firmware reports bad signal integrity. Clean, reseat or swap the cable.
        port.transceiver (reboot): The transceiver has failed. It is `monitor` if a sensor is only out of its range.
        port.issue (monitor): The firmware reports another issue on an active link.
    """
    for link in links:
        findings.examined(link.part)
        for verdict, code, message, shown in (*state_faults(link, thresholds), *error_faults(link, thresholds)):
            reproduce = f"sudo mlxlink -d {link.device if ' ' not in link.device and link.device else 'DEVICE'} -m -c"
            findings.add(verdict, message, code=code, part=link.part, evidence=link.lines(*shown), reproduce=reproduce)


Fault = tuple[str, str, str, tuple[str, ...]]
"""The verdict, the code, the message, and the fields that show it."""


def state_faults(link: LinkReport, thresholds: Thresholds) -> Iterator[Fault]:
    shown, down = ("State", "Status Opcode", "Recommendation"), link.state not in ("Active", "")
    said = link.fields.get("Recommendation", "no cause").rstrip(".")
    state = f"its state is {link.state}, and the firmware says" if down else "the firmware says"
    if link.diagnosis == "signal":
        yield "reboot", "port.signal", f"{state}: {said}; {SWAP}", shown
    elif link.diagnosis == "module":
        yield "reboot", "port.transceiver", f"{state}: {said}; check the transceiver and its cooling", shown
    elif down or link.diagnosis in ("closed", "unplugged"):
        fix = "enable it here and on the switch" if link.diagnosis == "closed" else "check its cable and the switch"
        yield "inconclusive", "port.down", f"{state}: {said}; if the port should be in use, {fix}", shown
    elif link.diagnosis in ("slow", "other"):
        yield "monitor", "port.slow" if link.diagnosis == "slow" else "port.issue", f"{state}: {said}", shown
    elif link.state and not link.diagnosis and link.error_rate("Effective Physical BER") is None:
        yield "inconclusive", "port.unread", "the output lacks its Troubleshooting Info: give all of it", ()
    if link.fields.get("Loopback Mode", "No Loopback") not in ("No Loopback", "N/A"):
        yield "inconclusive", "port.down", "it is in loopback: turn that off with `mlxlink -l NO`", ("Loopback Mode",)
    if link.rate and thresholds.ib.rate and link.rate < thresholds.ib.rate:
        message = f"it runs at {link.rate:g} Gb/s, and a rail should have {thresholds.ib.rate:g}: check its cable"
        yield "inconclusive", "port.rate", message, ("Speed", "Width")
    if link.narrow:
        message = "its PCIe link has fewer lanes than are enabled: reseat the card"
        yield "monitor", "card.pcie", message, ("Link Width Active (Enabled)",)


def error_faults(link: LinkReport, thresholds: Thresholds) -> Iterator[Fault]:
    resends = link.error_rate("Symbol BER") is not None
    limits = {"Symbol BER": MOST_ERRORS, "Effective Physical BER": MOST_BEFORE_RESENDING if resends else MOST_ERRORS}
    for name, most in limits.items():
        if (rate := link.error_rate(name) or 0) > most:
            yield (
                "monitor",
                "port.errors.total",
                f"its {name} is {rate:g}, and at most {most:g} is sound: {SWAP}",
                (name,),
            )
    if link.drops >= thresholds.ib.flaps:
        message = f"its link has dropped {link.drops} times since the counters were cleared: {SWAP}"
        yield "monitor", "port.errors.total", message, ("Link Down Counter",)
    for name in link.out_of_range if link.state in ("Active", "") else ():
        yield "monitor", "port.transceiver", f"its transceiver's {name} is outside its range", (name,)
