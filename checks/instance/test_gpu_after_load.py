"""What changed in the GPUs between the first reading and the end of the node's last load."""

from collections.abc import Iterator
from typing import NamedTuple

import pytest

import nodeproof
from nodeproof import Findings, Thresholds
from nodeproof.hardware import duration
from nodeproof.hardware.nvidia import GPUS, Gpu, Gpus, Topic

pytestmark = [pytest.mark.gpu, pytest.mark.examines("gpu")]

before = nodeproof.probe(GPUS)
after = nodeproof.probe(GPUS.after_load())


class Limit(NamedTuple):
    """How far a counter may rise, and what more than that means."""

    most: float | None
    verdict: str
    code: str
    threshold: str = ""


@pytest.mark.windowed
def test_gpu_errors_under_load(before: Gpus, after: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """Every GPU and NVLink came through the load, and no error counter rose. A flag that was set meanwhile gets the
    same code and verdict as in the first reading.

    Thresholds: `gpu.corrected_errors`, `gpu.corrected_storm`, `gpu.pcie_replays`, `nvlink.errors`, `nvlink.crc_rate`
    Run against: a stand-in library over real SSH, simulation
    Codes:
        gpu.ecc.corrected (monitor): A GPU corrected many memory errors during the load.
        gpu.ecc.storm (reboot): It corrected so many that its memory is failing. A reset lets it remap the rows.
        gpu.pcie.replays (monitor): A GPU's PCIe link sent many packets again during the load.
        nvlink.errors (monitor): An NVLink damaged or repeated packets during the load, or trained again.
        nvlink.recovery (reboot): An NVLink had an error that sending again did not mend.
        nvlink.flood (replace): An NVLink's error rate is over NVIDIA's limit.
    """
    seconds = max(after.read_at - before.read_at, 60)
    span = f"within {duration(seconds)}"
    for gap in after.gaps:
        findings.add("inconclusive", f"in the second reading, {gap}", code="gpu.unlisted", kind="untested")
    for old in before.working:
        new = after.counterpart(old)
        if new is None and after.gaps:
            continue
        findings.examined(old.part)
        if new is None or new.lost:
            message = old.identify(f"it dropped out {span}: {new.lost if new else 'it is not listed'}")
            code, said = ("gpu.lost", new.lost) if new else ("gpu.missing", "")
            findings.add("reboot", message, code=code, kind="event", part=old.part, evidence=said, transient=True)
            continue
        for topic in sorted(new.unread.keys() - old.unread.keys() - {"processes"}):
            message = old.identify(f"its {topic} could no longer be read: {new.unread[topic]}; see the kernel log")
            findings.add("inconclusive", message, code="gpu.unreadable", kind="untested", part=old.part)
        for topic, verdict, code, change in _changes(old, new):
            message, lines = new.identify(f"{span}, {change}"), new.readings(topic, old)
            findings.add(verdict, message, code=code, kind="event", part=new.part, evidence=lines, transient=True)
        for topic, what, rise, limits in _rises(old, new, thresholds, seconds):
            if limit := next((limit for limit in limits if limit.most is not None and rise > limit.most), None):
                findings.add(
                    limit.verdict,
                    new.identify(f"{span}, {what} rose by {rise}, over the limit of {limit.most:.0f}"),
                    code=limit.code,
                    kind="event",
                    part=new.part,
                    evidence=new.readings(topic, old),
                    transient=True,
                    threshold=limit.threshold,
                    measured=rise,
                    expected=limit.most,
                )


def _changes(old: Gpu, new: Gpu) -> Iterator[tuple[Topic, str, str, str]]:
    pending = "gpu.memory.repair-pending"
    flags: dict[str, tuple[Topic, str, str, str]] = {
        "remap_failure": ("row remapping", "replace", "gpu.memory.remap-failed", "row remapping failed"),
        "unrepairable": ("row remapping", "replace", "gpu.memory.unrepairable", "its memory was marked unrepairable"),
        "sram_threshold_exceeded": ("SRAM threshold", "replace", "gpu.sram-threshold", "it passed the SRAM threshold"),
        "remap_pending": ("row remapping", "reboot", pending, "a row was marked for remapping"),
        "repair_pending": ("row remapping", "reboot", pending, "a memory channel or a TPC was marked for repair"),
        "retirement_pending": ("retired pages", "reboot", pending, "a page was marked for retirement"),
    }
    yield from (change for flag, change in flags.items() if getattr(new, flag) and not getattr(old, flag))
    if new.recovery_action not in (old.recovery_action, None, "None"):
        code = "gpu.reset-required" if new.recovery_verdict.condemns else "gpu.recovery-action"
        yield "recovery action", new.recovery_verdict, code, f"its recovery action became {new.recovery_action}"
    if down := [str(link) for link, up in (old.links or {}).items() if up and new.links and not new.links.get(link)]:
        yield "NVLink state", "reboot", "nvlink.down", f"NVLink {', '.join(down)} went down"
    if old.fabric and old.fabric.joined and new.fabric:
        if not new.fabric.joined:
            left = f"it left the fabric: {new.fabric.state}, {new.fabric.status}"
            yield "fabric state", "reboot", "fabric.failed", left
        for fault in new.fabric.faults:
            if fault not in old.fabric.faults:
                yield "fabric state", fault.verdict, fault.code, fault.meaning


def _rises(old: Gpu, new: Gpu, limits: Thresholds, seconds: float) -> Iterator[tuple[Topic, str, int, list[Limit]]]:
    """For each counter: its topic, its name, its rise, and its limits, the worst first."""
    gpu, nvlink = limits.gpu, limits.nvlink
    # A volatile count starts again whenever the driver lets go of the GPU, and a lifetime count does not.
    fatal = max(_rise(old.uncorrected, new.uncorrected), _rise(old.lifetime_uncorrected, new.lifetime_uncorrected))
    yield "ECC", "uncorrectable ECC errors", fatal, [Limit(0, "reboot", "gpu.ecc.uncorrectable")]
    corrected = max(_rise(old.corrected, new.corrected), _rise(old.lifetime_corrected, new.lifetime_corrected))
    storm = Limit(gpu.corrected_storm, "reboot", "gpu.ecc.storm", "gpu.corrected_storm")
    many = Limit(gpu.corrected_errors, "monitor", "gpu.ecc.corrected", "gpu.corrected_errors")
    yield "ECC", "corrected ECC errors", corrected, [storm, many]
    rate = new.usual_replays if gpu.pcie_replays is None else gpu.pcie_replays
    replays = Limit(round(rate * seconds / 60), "monitor", "gpu.pcie.replays", "gpu.pcie_replays")
    yield "PCIe link", "PCIe replays", _rise(old.pcie_replays, new.pcie_replays), [replays]
    flood = Limit(nvlink.crc_rate and round(nvlink.crc_rate * seconds), "replace", "nvlink.flood", "nvlink.crc_rate")
    some = Limit(nvlink.errors, "monitor", "nvlink.errors", "nvlink.errors")
    for found in new.link_counters:
        if not (rise := _rise(old.link_errors.get((found.link, found.counter)), found.errors)):
            continue
        if found.failures:
            lowest = Limit(0, "reboot", "nvlink.recovery")
        else:
            lowest = some if found.retries else Limit(0, "monitor", "nvlink.errors")
        what = f"NVLink {found.link}'s {found.counter} counter"
        yield "NVLink errors", what, rise, [flood, lowest] if found.floods else [lowest]


def _rise(old: int | None, new: int | None) -> int:
    return 0 if old is None or new is None else new - old


def test_gpu_slowdown_under_load(before: Gpus, after: Gpus, findings: Findings) -> None:
    """Neither heat nor the power supply held a GPU's clocks down for a second or more of the load, by the driver's own
    timers. The codes are those of `gpu_slowdown` and `gpu_temperature`.

    Run against: a stand-in library over real SSH, simulation
    """
    for new in after.examine("slowdown", findings):
        old = before.counterpart(new) or new
        for cause in sorted({*new.slowed_seconds, *(new.slowdowns or ())}):
            seconds = new.slowed_seconds.get(cause, 0) - old.slowed_seconds.get(cause, float("inf"))
            if seconds >= 1:
                message = f"under load, {cause} held its clocks down for {seconds:.0f} s, and should not at all"
            elif cause in (new.slowdowns or set()) - (old.slowdowns or set()):
                message = f"after the load, {cause} holds its clocks down"
            else:
                continue
            code, verdict = new.slowdown(cause)
            lines = new.readings("slowdown", old)
            findings.add(verdict, new.identify(message), code=code, part=new.part, evidence=lines, transient=True)
