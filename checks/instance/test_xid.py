"""The NVIDIA drivers' error reports in this boot's kernel log."""

import pytest

import nodeproof
from nodeproof import Findings, Node, Verdict
from nodeproof.hardware.kernel import xid
from nodeproof.hardware.kernel.codes import ECC_XIDS
from nodeproof.hardware.kernel.events import Event
from nodeproof.hardware.kernel.log import KERNEL_LOG, KernelLog
from nodeproof.hardware.nvidia.facts import Gpu
from nodeproof.hardware.nvidia.query import GPUS
from nodeproof.model.errors import Untested

pytestmark = pytest.mark.gpu

kernel_log = nodeproof.probe(KERNEL_LOG)
kernel_log_after_load = nodeproof.probe(KERNEL_LOG.after_load())


def test_xid(node: Node, kernel_log: KernelLog, findings: Findings) -> None:
    """No GPU has reported an error in this boot that calls for a reset or a repair, and none has fallen off the bus.

    Verdicts: `replace` when row remapping failed or power is not connected; `reboot` when the Xid calls for a reset
    or a GPU fell off the bus; `inconclusive` when the driver could not start a GPU or a line is cut off; `monitor`
    when a job's own error raised it, the code is unknown, or the GPU has provably recovered
    Thresholds: `kernel.xid`, `kernel.quiet`, `kernel.acknowledged`
    Run against: captured output, reconstructed output, a stand-in log over real SSH, simulation
    """
    _judge_gpus(node, kernel_log.unacknowledged(node.thresholds), findings)


def test_sxid(node: Node, kernel_log: KernelLog, findings: Findings) -> None:
    """No NVSwitch has reported a fatal error in this boot.

    Verdicts: `reboot` when an SXid is fatal; `monitor` when it is not
    Thresholds: `kernel.sxid`, `kernel.acknowledged`
    Run against: reconstructed output, simulation
    """
    _judge_switches(node, kernel_log.unacknowledged(node.thresholds), findings)


def test_xid_under_load(
    node: Node, kernel_log: KernelLog, kernel_log_after_load: KernelLog, findings: Findings
) -> None:
    """The load raised no Xid or SXid.

    Verdicts: as `xid` and `sxid`, for the messages that are new
    Thresholds: `kernel.xid`, `kernel.sxid`
    Run against: a stand-in log over real SSH, simulation
    """
    new = kernel_log_after_load.since(kernel_log).unacknowledged(node.thresholds)
    _judge_gpus(node, new, findings, under_load=True)
    _judge_switches(node, new, findings, under_load=True)


def _judge_gpus(node: Node, log: KernelLog, findings: Findings, *, under_load: bool = False) -> None:
    xids, uncoded = xid.find(log, node.thresholds), xid.find_uncoded(log)
    if not (xids or uncoded):
        return
    listed, logged, when = _listed_gpus(node), xid.named_gpus(log), "during the load, " * under_load

    def report(verdict: Verdict, what: str, event: Event, proof: str = "") -> None:
        gpu = listed.get(event.part) or logged.get(event.part)
        message = f"{when}{what}: {event.tally(log)}"
        if proof and verdict in (Verdict.REBOOT, Verdict.INCONCLUSIVE):
            verdict, message = Verdict.MONITOR, f"{message}; {proof}"
        component = gpu.label if gpu else event.part and f"GPU {event.part}"
        findings.add(verdict, f"{message} ({gpu.part})" if gpu else message, component=component, evidence=event.lines)

    def recovery(event: Event, *, ecc: bool = False, reloaded: bool = False) -> str:
        settled = not under_load and (log.age(event.entries.last) or 0) >= node.thresholds.kernel.quiet * 3600
        return event.recovered or (_proof_of_recovery(listed.get(event.part), ecc, reloaded) if settled else "")

    for event in xids:
        proof = recovery(event, ecc=event.code in ECC_XIDS, reloaded=event.reloaded)
        report(event.verdict, f"Xid {event.code}, {event.kind}", event, proof)
    for other in uncoded:
        if other.kind == xid.FALLEN_OFF:
            report(Verdict.REBOOT, other.kind, other, recovery(other))
        else:
            answers = other.part in listed and not listed[other.part].lost and not under_load
            report(Verdict.INCONCLUSIVE, other.kind, other, "it answers now" * answers)


def _judge_switches(node: Node, log: KernelLog, findings: Findings, *, under_load: bool = False) -> None:
    for event in xid.find_sxids(log, node.thresholds):
        message = f"{'during the load, ' * under_load}SXid {event.code}, {event.kind}: {event.tally(log)}"
        findings.add(event.verdict, message, component=f"NVSwitch {event.part}", evidence=event.lines)


def _listed_gpus(node: Node) -> dict[str, Gpu]:
    """By PCI address. The log is judged all the same if the driver is dead or hangs."""
    if node.host.from_file:
        return {}
    try:
        return {gpu.pci: gpu for gpu in node.gather(GPUS).devices if gpu.pci}
    except Untested:
        return {}


def _proof_of_recovery(gpu: Gpu | None, ecc: bool, reloaded: bool) -> str:
    """That a GPU answers is no proof: most do after an Xid that calls for a reset."""
    if gpu is None or gpu.lost or gpu.recovery_action not in (None, "None"):
        return ""
    if ecc:
        cleared = gpu.uncorrected == 0 and False in (gpu.remap_pending, gpu.retirement_pending)
        pending = gpu.remap_pending or gpu.retirement_pending
        return "its error count has since been reset, and no repair is pending" if cleared and not pending else ""
    if gpu.recovery_action:
        return "the GPU answers, and the driver asks for no recovery"
    return "the driver has since been loaded anew, and the GPU answers" if reloaded else ""
