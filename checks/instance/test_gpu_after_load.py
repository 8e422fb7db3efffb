"""What changed in the GPUs between the first reading and the end of the node's last load."""

import pytest

import nodeproof
from nodeproof import Findings, Node, Thresholds
from nodeproof.hardware.nvidia import codes
from nodeproof.hardware.nvidia.facts import Gpu, Gpus
from nodeproof.hardware.nvidia.query import GPUS
from nodeproof.plugin.gpu_findings import report, showing

pytestmark = pytest.mark.gpu

before = nodeproof.probe(GPUS)
after = nodeproof.probe(GPUS.after_load())


@pytest.mark.windowed
def test_gpu_errors_under_load(
    node: Node, before: Gpus, after: Gpus, thresholds: Thresholds, findings: Findings
) -> None:
    """Every GPU and NVLink came through the load, and no error counter rose.

    Verdicts: `replace` when a flag for a worn-out GPU was set; `reboot` when a GPU or a link dropped out, an
    uncorrectable error occurred, or a reset became due; `monitor` when corrected errors or replays rose fast
    Thresholds: `gpu.corrected_errors`, `gpu.pcie_replays`, `nvlink.errors`
    Run against: a stand-in library over real SSH, simulation
    """
    minutes, span = max((after.read_at - before.read_at) / 60, 1), node.host.span
    for gap in after.gaps:
        findings.add("inconclusive", f"in the second reading, {gap}")
    for old in before.working:
        new = after.counterpart(old)
        if new is None and after.gaps:
            continue
        if new is None or new.lost:
            report(findings, old, "reboot", f"it dropped out {span}: {new.lost if new else 'it is not listed'}")
            continue
        for topic in sorted(new.unread.keys() - old.unread.keys() - {"processes"}):
            report(findings, old, "inconclusive", f"its {topic} could no longer be read: {new.unread[topic]}")
        for verdict, change in _changes(old, new):
            report(findings, new, verdict, f"{span}, {change}")
        for verdict, what, rise, key, limit in _rises(old, new, thresholds, minutes):
            if limit is not None and rise > limit:
                message = f"{span}, {what} rose by {rise}, over the limit of {limit}"
                report(findings, new, verdict, message, threshold=key, measured=rise, expected=limit)


def _changes(old: Gpu, new: Gpu) -> list[tuple[str, str]]:
    down = [str(link) for link, up in (old.links or {}).items() if up and new.links and not new.links.get(link)]
    action = new.recovery_action if new.recovery_action != old.recovery_action else None
    changes = [
        (new.remap_failure and not old.remap_failure, "replace", "row remapping failed"),
        (new.unrepairable and not old.unrepairable, "replace", "its memory was marked unrepairable"),
        (new.sram_threshold_exceeded and not old.sram_threshold_exceeded, "replace", "it passed the SRAM threshold"),
        (new.remap_pending and not old.remap_pending, "reboot", "a row was marked for remapping"),
        (new.repair_pending and not old.repair_pending, "reboot", "a memory channel or a TPC was marked for repair"),
        (new.retirement_pending and not old.retirement_pending, "reboot", "a page was marked for retirement"),
        (action and action != "None", codes.recovery_verdict(action or "None"), f"its recovery action became {action}"),
        (down, "reboot", f"NVLink {', '.join(down)} went down"),
    ]
    return [(verdict, change) for happened, verdict, change in changes if happened]


def _rises(old: Gpu, new: Gpu, limits: Thresholds, minutes: float) -> list[tuple[str, str, int, str, int | None]]:
    """For each counter: a verdict, its name, its rise, and the threshold's key and value."""
    # The volatile count starts again whenever the driver lets go of the GPU, and the lifetime count does not.
    fatal = max(_rise(old.uncorrected, new.uncorrected), _rise(old.lifetime_uncorrected, new.lifetime_uncorrected))
    corrected, replayed = _rise(old.corrected, new.corrected), _rise(old.pcie_replays, new.pcie_replays)
    replays = None if limits.gpu.pcie_replays is None else round(limits.gpu.pcie_replays * minutes)
    rises = [
        ("reboot", "uncorrectable ECC errors", fatal, "", 0),
        ("monitor", "corrected ECC errors", corrected, "gpu.corrected_errors", limits.gpu.corrected_errors),
        ("monitor", "PCIe replays", replayed, "gpu.pcie_replays", replays),
    ]
    for (link, counter), count in new.link_errors.items():
        what, rise = f"NVLink {link}'s {counter} counter", _rise(old.link_errors.get((link, counter)), count)
        if counter in codes.LINK_RETRIES:
            rises.append(("monitor", what, rise, "nvlink.errors", limits.nvlink.errors))
        else:
            rises.append(("reboot" if counter in codes.LINK_FAILURES else "monitor", what, rise, "", 0))
    return rises


def _rise(old: int | None, new: int | None) -> int:
    return 0 if old is None or new is None else new - old


def test_gpu_slowdown_under_load(before: Gpus, after: Gpus, findings: Findings) -> None:
    """Neither heat nor the power supply held a GPU's clocks down during the load, by the driver's own timers.

    Verdicts: `reboot` when the power brake or the hardware's thermal slowdown was on for a second or more, or still
    is; `monitor` when the driver slowed it for heat
    Run against: a stand-in library over real SSH, simulation
    """
    for new in showing(after, "slowdown", findings):
        old = before.counterpart(new) or new
        for cause, verdict in codes.SLOWDOWNS.items():
            seconds = new.slowed_seconds.get(cause, 0) - old.slowed_seconds.get(cause, float("inf"))
            if seconds >= 1:
                message = f"under load, {cause} held its clocks down for {seconds:.0f} s, and should not at all"
            elif cause in (new.slowdowns or set()) - (old.slowdowns or set()):
                message = f"after the load, {cause} holds its clocks down"
            else:
                continue
            report(findings, new, verdict, message, threshold="full GPU clocks")
