"""Output that only `nodeproof explain` is given: jobs' logs, gpu-burn and lspci."""

from statistics import median

import pytest

import nodeproof
from nodeproof import Findings, Thresholds
from nodeproof.hardware import counted
from nodeproof.hardware.saved import GPU_BURN, JOB_LOG, LSPCI, UNREAD_ERRORS, Burn, JobFault, ListedDevice

pytestmark = pytest.mark.saved

job_faults = nodeproof.probe(JOB_LOG)
unread = nodeproof.probe(UNREAD_ERRORS)
burn = nodeproof.probe(GPU_BURN)
devices = nodeproof.probe(LSPCI)

TEST_IT = "test the node with `nodeproof run --nodes NODE`"


def test_job_log(job_faults: list[JobFault], thresholds: Thresholds, findings: Findings) -> None:
    """No node's hardware made the job fail. Only the first failure counts, not those that followed it.

    Thresholds: `kernel.xid`
    Run against: reconstructed output
    Codes:
        job.nvlink-error (reboot): CUDA reported an uncorrectable NVLink error.
        job.node-failure (inconclusive): Slurm says that the node failed, or lacks GPUs or memory. Test it.
        job.gpu-error (inconclusive): A GPU failed in a way that hardware, the driver or the job can cause. Test it.
        job.gpu-setup (inconclusive): The job could not use the node's GPUs, driver or NVLink fabric. Test it.
        job.network-error (inconclusive): A transfer failed. Test both ends together.
        job.timeout (inconclusive): Ranks timed out, and the log does not show for whom. Test all the job's nodes.
        job.ended (inconclusive): Processes were ended, and the log does not show why. Test all the job's nodes.
        job.bad-address (inconclusive): A GPU kernel used a bad address. If it is always on one node, test that.
        job.error (inconclusive): The first error does not show its cause. Read it, and test the job's nodes.
        job.out-of-memory (healthy): The job ran out of memory.
        job.own-error (healthy): The job's own code or set-up failed.
        job.stopped (healthy): The scheduler or a person ended the job.
    """
    for fault in job_faults:
        findings.add(
            thresholds.kernel.xid.get(fault.code.removeprefix("xid."), fault.verdict),
            fault.message,
            code=fault.code,
            kind="event",
            component=fault.component,
            evidence=fault.lines,
            reproduce=fault.reproduce,
        )


def test_input(unread: list[JobFault], findings: Findings) -> None:
    """The input shows something of the node's hardware, and no line that was not understood tells of an error.

    Run against: reconstructed output
    Codes:
        input.unread-error (inconclusive): Lines that nodeproof does not know tell of an error. Read them.
        input.no-evidence (inconclusive): Nothing in the input measures the hardware. Test the node.
    """
    for fault in unread:
        findings.add(fault.verdict, fault.message, code=fault.code, kind="untested", evidence=fault.lines)


def test_gpu_burn(burn: Burn, thresholds: Thresholds, findings: Findings) -> None:
    """gpu-burn ran to its end on every GPU, none computed a wrong result, and none is hot or far slower than the rest.

    Thresholds: `load.slowest_gpu`, `gpu.temperature`
    Run against: reconstructed output
    Codes:
        gpu-burn.all-wrong (inconclusive): Four or more GPUs all gave wrong results. Check the build and the driver.
        gpu-burn.died (inconclusive): The process for a GPU died. Look for an Xid in the kernel log.
        gpu-burn.incomplete (inconclusive): The run did not start, or its summary is missing. Run it again.
    """
    if len(burn.workers) >= 4 and all(worker.wrong for worker in burn.workers):
        message = f"every GPU gave wrong results, so gpu-burn's build or the driver is the likely cause: {TEST_IT}"
        findings.add("inconclusive", message, code="gpu-burn.all-wrong", kind="event", evidence=burn.workers[0].lines)
        return
    for worker in burn.workers:
        if (most := thresholds.gpu.temperature) and worker.temperature >= most:
            findings.add(
                "monitor",
                f"it reached {worker.temperature} C in gpu-burn, and should stay below {most} C",
                code="gpu.hot",
                part=worker.part,
                threshold="gpu.temperature",
                measured=worker.temperature,
                expected=most,
            )
        if worker.wrong:
            message, code = "it computed wrong results in gpu-burn", "gpu.wrong-result"
            findings.add("replace", message, code=code, kind="wrong-data", part=worker.part, evidence=worker.lines)
        elif worker.died:
            message = f"its gpu-burn process died: look for an Xid in the kernel log, or {TEST_IT}"
            lines = [*burn.complaints, *worker.lines]
            findings.add("inconclusive", message, code="gpu-burn.died", kind="event", part=worker.part, evidence=lines)
        elif worker.gflops:
            speed = worker.gflops / 1000
            findings.metric("gpu_burn.tflops", speed, "TFLOPS", component=worker.part.component, better="higher")
            like = [w.gflops for w in burn.workers if w is not worker and w.part.model == worker.part.model]
            usual = median(like or [0]) / 1000
            if speed < (least := usual * thresholds.load.slowest_gpu / 100):
                findings.add(
                    "monitor",
                    f"it reaches only {speed:.1f} TFLOPS in gpu-burn; the node's other GPUs reach {usual:.1f}",
                    code="gpu.slow-arithmetic",
                    part=worker.part,
                    threshold="load.slowest_gpu",
                    measured=speed,
                    expected=least,
                )
    failed = any(worker.wrong or worker.died for worker in burn.workers)
    if not failed and (burn.complaints or not burn.complete):
        what = "gpu-burn could not test every GPU" if burn.complaints else "gpu-burn did not finish on every GPU"
        message = f"{what}: run it again to its end, or {TEST_IT}"
        findings.add("inconclusive", message, code="gpu-burn.incomplete", kind="untested", evidence=burn.complaints)


def test_lspci(devices: list[ListedDevice], thresholds: Thresholds, findings: Findings) -> None:
    """Every device that lspci lists answers, and each GPU and network card has its full PCIe link.

    Thresholds: `gpu.count`
    Run against: reconstructed output
    Codes:
        pcie.silent (reboot): A device no longer answers on the bus. Power the node off and on; then reseat it.
        pcie.downgraded (monitor): A link is narrower than the device allows, or a card's is slower. Reseat it.
        pcie.no-evidence (inconclusive): The list shows no GPU or card, or one that nodeproof cannot test.
    """
    for device in devices:
        part, lines = device.part, [device.line]
        # An idle GPU lowers its link's speed to save power. A bridge's width is that of what is plugged in.
        judged = bool(part.kind) or not part.pci
        if device.silent:
            code = "gpu.lost" if part.kind == "gpu" else "pcie.silent"
            message = "it no longer answers on the PCI bus (its registers read as ff)"
            findings.add("reboot", message, code=code, kind="event", part=part, evidence=lines)
        elif judged and device.width and 0 < device.width[0] < device.width[1]:
            message = f"its PCIe link is only x{device.width[0]}, less than it can do: reseat it"
            findings.add("monitor", message, code="pcie.downgraded", part=part, evidence=lines)
        elif part.kind == "card" and device.speed and device.speed[0] < device.speed[1]:
            message = "its PCIe link runs at {:g} of {:g} GT/s: check its slot".format(*device.speed)
            findings.add("monitor", message, code="pcie.downgraded", part=part, evidence=lines)
    gpus, expected = sum(device.part.kind == "gpu" for device in devices), thresholds.gpu.count
    # One device with its details was asked for by its address.
    if expected and 1 < gpus < expected:
        message = f"the PCI bus has {gpus} of {expected} GPUs"
        findings.add("reboot", message, code="gpu.missing", threshold="gpu.count", measured=gpus, expected=expected)
    if redirecting := [device.line for device in devices if device.redirects]:
        message = f"ACS is on at {counted(len(redirecting), 'port')}, which slows GPUDirect: on bare metal, turn it off"
        findings.add("monitor", message, code="pcie.acs", kind="setting", evidence=redirecting)
    if others := [device.line for device in devices if device.accelerator]:
        message = "it has accelerators that nodeproof cannot test: use their maker's diagnostic"
        findings.add("inconclusive", message, code="pcie.no-evidence", kind="untested", evidence=others)
    elif not any(device.part.kind or device.width or device.silent for device in devices):
        message = f"the list shows no NVIDIA GPU and no RDMA card: give all of `lspci`, or {TEST_IT}"
        findings.add("inconclusive", message, code="pcie.no-evidence", kind="untested")
