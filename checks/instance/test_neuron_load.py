"""Work on every NeuronCore."""

import math

import pytest

import nodeproof
from nodeproof import Findings, Node
from nodeproof.hardware.neuron import cores
from nodeproof.hardware.neuron.codes import RuntimeFault
from nodeproof.hardware.neuron.local_nccom import JUDGED_SIZE, LOCAL_NCCOM, LocalRun
from nodeproof.hardware.neuron.training import TRAINING, Training

pytestmark = pytest.mark.neuron

training = nodeproof.probe(TRAINING)
all_reduce = nodeproof.probe(LOCAL_NCCOM)


def report_faults(faults: list[RuntimeFault], findings: Findings) -> None:
    for fault in faults:
        message = f"the Neuron runtime reported: {fault.meaning.text}"
        findings.add(fault.meaning.verdict, message, component=fault.component, evidence=fault.lines)


def require_every_core(ranks: int | None, node: Node, findings: Findings) -> None:
    if ranks and ranks < (expected := cores.expected(node.host)):
        findings.add("inconclusive", f"it ran on only {ranks} of {expected} NeuronCores")


def test_neuron_training(training: Training, node: Node, findings: Findings) -> None:
    """A small model trains on every core: each loss is finite, falls and agrees with the rest, and sums are exact.

    Verdicts: `replace` when an all-reduce sum is wrong, or one core's loss is wrong and another's right; `reboot` or
    `replace` when the runtime reports a hardware fault; `inconclusive` when a rank does not finish, or no core learns
    Thresholds: `neuron.backend`, `neuron.cores`, `neuron.devices`
    Run against: real PyTorch on the CPU over real SSH, simulation
    """
    report_faults(training.faults, findings)
    if node.host.from_file and training.faults and not training.ranks:
        return
    if training.problem:
        findings.add("inconclusive", training.problem)
    else:
        findings.version("PyTorch", training.torch)
        require_every_core(len(training.ranks), node, findings)
    if training.backend == "gloo":
        findings.add("healthy", "neuron.backend is gloo, so the workload ran on the CPU and tested no NeuronCore")

    # With a threshold named, the same wrong result on most nodes is put down to their software.
    wrong = [rank for rank in training.ranks if rank.wrong]
    if len(wrong) == len(training.ranks) > 1:
        findings.add("replace", "every rank got a wrong all-reduce sum", threshold="the all-reduce sum")
    else:
        for rank in wrong:
            message = f"it got a wrong all-reduce sum in {rank.wrong} elements"
            findings.add("replace", message, component=rank.label, threshold="the all-reduce sum")

    if training.ranks and not any(rank.learned for rank in training.ranks):
        findings.add("inconclusive", "the loss was not finite and falling on any core, so suspect the software")
        return
    usual = training.usual_loss
    if usual is None and training.ranks and all(rank.learned for rank in training.ranks):
        findings.add("inconclusive", "the cores ended on different losses, with no majority to show which is right")
    for rank in training.ranks:
        if not rank.learned or (usual and not math.isclose(rank.losses[-1], usual, rel_tol=0.05)):
            others = f"most cores' ended at {usual:g}" if usual else "it should stay finite and fall"
            message = f"its loss went from {rank.losses[0]:g} to {rank.losses[-1]:g}; {others}"
            findings.add("replace", message, component=rank.label, threshold="the training loss")


def test_nccom_local(all_reduce: LocalRun, node: Node, findings: Findings) -> None:
    """nccom-test completes an all-reduce over all of the node's cores, with the right data and enough bandwidth.

    Verdicts: `replace` when the data is wrong; `reboot` when it is slower than the site's floor; `reboot` or `replace`
    when the runtime reports a hardware fault; `inconclusive` when it fails for any other reason
    Thresholds: `neuron.busbw`, `neuron.cores`, `neuron.devices`
    Run against: captured output, reconstructed output, stand-in tools over real SSH, simulation
    """
    run, saved = all_reduce.run, node.host.from_file
    report_faults(all_reduce.faults, findings)
    require_every_core(all_reduce.ranks, node, findings)
    if run.wrong_data:
        findings.add("replace", "nccom-test found wrong data", evidence=run.wrong_data, threshold="nccom-test --check")
    if run.problem or run.largest is None or run.busbw is None:
        findings.add("inconclusive", run.problem)
        return
    floor = node.thresholds.neuron.busbw if run.largest.size >= JUDGED_SIZE else None
    if saved:
        # A file does not say how many nodes or ranks it is for, so it is compared with no other.
        findings.metric("nccom.busbw", run.busbw, "GB/s", limit=floor)
    else:
        findings.metric("nccom.local_busbw", run.busbw, "GB/s", better="higher", limit=floor)
    seen = f"the bus bandwidth is {run.busbw:.2f} GB/s at {run.largest.size:,} bytes"
    if floor is None and saved:
        findings.add("healthy", f"{seen}, held against no floor")
    elif floor is not None and run.busbw < floor:
        message, evidence = f"{seen}, under the floor of {floor:g}", [run.largest.line]
        findings.add("reboot", message, evidence=evidence, threshold="neuron.busbw", measured=run.busbw, expected=floor)
