"""The NVIDIA drivers' error reports in this boot's kernel log."""

import pytest

import nodeproof
from nodeproof import Findings, Node, Untested
from nodeproof.hardware.kernel import FABRIC_MANAGER_LOG, KERNEL_LOG, Event, KernelLog, find_events
from nodeproof.hardware.nvidia import GPUS, Gpu

pytestmark = pytest.mark.gpu

kernel_log = nodeproof.probe(KERNEL_LOG)
kernel_log_after_load = nodeproof.probe(KERNEL_LOG.after_load())
fabric_manager_log = nodeproof.probe(FABRIC_MANAGER_LOG)

ECC_ERRORS = {"xid.48", "xid.95", "xid.140", "xid.171", "xid.172", "gpu.ecc.uncorrectable"}
OVER_ONCE_IT_ANSWERS = {"gpu.not-initialised", "gpu.fabric-failed", "driver.mismatch", "xid.unreadable"}


def test_xid(node: Node, kernel_log: KernelLog, findings: Findings) -> None:
    """No GPU has reported an error in this boot that calls for a reset or a repair, and none has fallen off the bus.

    Thresholds: `kernel.xid`, `kernel.quiet`, `kernel.acknowledged`
    Run against: captured output, reconstructed output, a stand-in log over real SSH, simulation
    Codes:
        xid.N (by the Xid): The driver reported this Xid. `replace` if row remapping failed or power is not
            connected; `reboot` if NVIDIA asks for a reset; `monitor` if a job raised it or the GPU has recovered.
        xid.unreadable (inconclusive): An Xid line is cut off. Look for the whole line in the journal.
        gpu.not-initialised (inconclusive): The driver could not start a GPU. Check the driver and the BIOS.
        gpu.fabric-failed (inconclusive): A GPU could not join the NVLink fabric. Restart Fabric Manager.
        gpu.unknown-error (monitor): The driver logged an error that nodeproof does not know. Read the quoted line.
        nvlink.training-failed (reboot): The driver could not find or train a GPU's NVLinks.
    """
    events = find_events(kernel_log, node.thresholds, "gpu")
    # Only a log whose time of reading is known can be held against the GPUs' present state.
    gpus = listed_gpus(node) if events and kernel_log.uptime is not None else []
    for event in events:
        settled = (event.age or 0) >= node.thresholds.kernel.quiet * 3600
        if not (event.recovered or event.verdict.accepted) and (settled or event.code in OVER_ONCE_IT_ANSWERS):
            # A message that names no GPU may be about any of them.
            proofs = [proof_of_recovery(event, gpu) for gpu in gpus if not event.part or gpu.pci == event.part.pci]
            event.recovered = proofs[0] if proofs and all(proofs) else ""
        report(event, gpus, findings)


def test_sxid(node: Node, kernel_log: KernelLog, findings: Findings) -> None:
    """No NVSwitch has reported a fatal error in this boot.

    Thresholds: `kernel.sxid`, `kernel.acknowledged`
    Run against: reconstructed output, simulation
    Codes:
        sxid.N (by the SXid): An NVSwitch reported this SXid. `reboot` if it is fatal, else `monitor`.
    """
    for event in find_events(kernel_log, node.thresholds, "nvswitch"):
        report(event, [], findings)


@pytest.mark.nvlink
def test_fabric_manager_log(fabric_manager_log: list[Event] | None, findings: Findings) -> None:
    """Fabric Manager has logged no error since it last started.

    Run against: reconstructed output, simulation
    Codes:
        fabric-manager.link-failed (reboot): It reports a fatal NVSwitch error, or NVLinks that did not train.
        fabric-manager.multicast (inconclusive): It could not set up a multicast group. Reset the GPUs, and restart it.
        fabric-manager.mismatch (inconclusive): Its version is not the driver's. Install the same version of both.
        fabric-manager.no-switches (monitor): It found no NVSwitch. If the node has none, disable the service.
        fabric-manager.unknown-error (monitor): It logged another error. Read the quoted line.
    """
    if fabric_manager_log is None:
        findings.untested("Fabric Manager's log could not be read: let this user read /var/log/fabricmanager.log")
    for event in fabric_manager_log or ():
        # A restart of the service ends these, so none stands for the rest of the boot.
        findings.add(event.verdict, event.message, code=event.code, evidence=event.lines)


def test_xid_under_load(
    node: Node, kernel_log: KernelLog, kernel_log_after_load: KernelLog, findings: Findings
) -> None:
    """The load raised no Xid or SXid. The codes are those of `xid` and `sxid`.

    Thresholds: `kernel.xid`, `kernel.sxid`
    Run against: a stand-in log over real SSH, simulation
    """
    events = find_events(kernel_log_after_load.since(kernel_log), node.thresholds, "gpu", "nvswitch")
    gpus = listed_gpus(node) if events else []
    for event in events:
        report(event, gpus, findings, "during the load, ")


def report(event: Event, gpus: list[Gpu], findings: Findings, when: str = "") -> None:
    part = next((gpu.part for gpu in gpus if event.part and gpu.pci == event.part.pci), event.part)
    message = when + event.message
    if part and (part.uuid or part.serial):
        known = {"PCI": part.pci, "UUID": part.uuid, "serial": part.serial}
        message += f" ({', '.join(f'{name} {value}' for name, value in known.items() if value)})"
    findings.add(
        event.verdict, message, code=event.code, kind="event", part=part, evidence=event.lines, time=event.time
    )


def listed_gpus(node: Node) -> list[Gpu]:
    """The log is judged all the same if the driver is dead or hangs."""
    try:
        return node.gather(GPUS).devices
    except Untested:
        return []


def proof_of_recovery(event: Event, gpu: Gpu) -> str:
    """That a GPU answers is no proof after an Xid: most do after one that calls for a reset."""
    if gpu.lost:
        return ""
    if event.code in OVER_ONCE_IT_ANSWERS:
        return "it answers now"
    if gpu.recovery_action not in (None, "None"):
        return ""
    if event.code in ECC_ERRORS:
        cleared = gpu.uncorrected == 0 and False in (gpu.remap_pending, gpu.retirement_pending)
        pending = gpu.remap_pending or gpu.retirement_pending
        return "its error count has since been reset, and no repair is pending" if cleared and not pending else ""
    if gpu.recovery_action:
        return "the GPU answers, and the driver asks for no recovery"
    return "the driver has since been loaded anew, and the GPU answers" if event.reloaded else ""
