"""NCCL between the GPUs of one node, and saved output of nccl-tests on any number of nodes."""

import pytest

import nodeproof
from nodeproof import Findings, Node
from nodeproof.hardware.base import Host
from nodeproof.hardware.collectives.benchmark import floor, has_fabric
from nodeproof.hardware.collectives.nccl.commands import ALONE, gpus
from nodeproof.hardware.collectives.nccl.facts import NcclRun, Row

pytestmark = pytest.mark.gpu

nccl = nodeproof.probe(ALONE)


def test_nccl(nccl: list[NcclRun], node: Node, findings: Findings) -> None:
    """A collective over all of the node's GPUs runs to its end, gives the right values and reaches its floor.

    Verdicts: `replace` when one node's GPUs give wrong values; `reboot` when they are under the floor; `inconclusive`
    when the run is cut off, has the wrong ranks, uses TCP between nodes, or fails on several nodes and so names none
    Thresholds: `nccl.alone_busbw`, `nccl.alone_size`, `nccl.collective`, `nccl.timeout`
    Run against: captured output, reconstructed output, a stand-in program over real SSH, simulation
    """
    for number, run in enumerate(nccl, 1):
        part = f"run {number}" if len(nccl) > 1 else ""
        if run.version:
            findings.version("NCCL", run.version)
        sound = ran_properly(run, node.host, findings, part)
        if run.largest and run.rank_count != 1:
            fast_enough(run, run.largest, node.host, findings, part, judged=sound)


def node_count(run: NcclRun, host: Host) -> int | None:
    if run.hosts:
        return len(run.hosts)
    per_node = host.thresholds.gpu.count
    return -(-run.rank_count // per_node) if run.rank_count and per_node else None


def ran_properly(run: NcclRun, host: Host, findings: Findings, part: str) -> bool:
    nodes, sockets = node_count(run, host), run.networks.get("Socket")
    no_fabric = bool(host.instance_type) and host.thresholds.efa.most == 0
    verdict, lines = "inconclusive", run.errors
    if run.wrong_lines and nodes == 1:
        message = "NCCL gave wrong values between the GPUs of one node"
        findings.add("replace", message, component=part, evidence=run.wrong_lines, threshold="nccl-tests -c 1")
        return False
    if run.wrong_lines:
        message, lines = "NCCL gave wrong values; only runs in pairs can tell which node did", run.wrong_lines
    elif run.lost:
        lost, lines = run.lost[0], [lost.line for lost in run.lost]
        ends = f"{' '.join(filter(None, [lost.host, lost.card])) or 'a node'} to {lost.peer or 'a peer'}"
        message = f"traffic from {ends} was lost; the fault may be at either end or between them"
    elif run.errors:
        message = f"nccl-tests failed: {run.errors[0]}"
    elif not host.from_file and len(run.ranks) != gpus(host):
        message = f"nccl-tests ran on {len(run.ranks)} GPUs, not {gpus(host)}"
    elif host.from_file and (run.rank_count == 1 or (run.largest and run.largest.algbw > 1 and not run.largest.busbw)):
        message = "the run had one rank, so nothing was exchanged: was nccl-tests built without MPI=1?"
    elif sockets and nodes != 1 and has_fabric(host) and not no_fabric:
        verdict, lines = "inconclusive" if nodes else "monitor", [sockets]
        message = "NCCL used TCP sockets, not RDMA: between nodes that is a fault of its network plugin or settings"
    elif not run.complete or not run.largest:
        message = "the output ends before the footer: the run hung, was ended, or the text is cut off"
    else:
        return True
    findings.add(verdict, message, component=part, evidence=lines)
    return False


def fast_enough(run: NcclRun, row: Row, host: Host, findings: Findings, part: str, *, judged: bool) -> None:
    settings, nodes, ranks = host.thresholds.nccl, node_count(run, host), run.rank_count
    key, size = "nccl.fleet_busbw", settings.size
    if nodes == 1:
        key, size = "nccl.alone_busbw", settings.alone_size
    elif run.groups > 1:
        key = "nccl.pair_busbw"
    comparable = (
        nodes is not None
        and ranks == nodes * gpus(host)
        and run.groups in ((0, 1) if nodes == 1 else (0, 1, gpus(host)))
        and run.collective == settings.collective
        and row.size >= 0.99 * size * 2**20
    )
    least = floor(host.thresholds, key, nodes or 1) if comparable else None
    findings.metric("nccl.busbw", row.busbw, "GB/s", component=part, better="higher" if judged else "", limit=least)
    seen = f"{row.busbw:.1f} GB/s of bus bandwidth at {row.size / 2**20:g} MiB"
    if judged and least is not None and row.busbw < least:
        # A file does not show the settings that it was run with, and some of them slow a healthy node.
        verdict = "inconclusive" if host.from_file else "reboot"
        message = f"{seen}, expected at least {least:.1f}"
        findings.add(
            verdict, message, component=part, evidence=[row.line], threshold=key, measured=row.busbw, expected=least
        )
    elif judged and least is None and host.from_file:
        why = "no floor is known for such a run" if host.instance_type else "give --instance-type to judge it"
        findings.add("healthy", f"{seen}; {why}", component=part)
    if judged and not any(row.validated for row in run.rows):
        findings.add("healthy", "its values were not checked: run it with -c 1", component=part)
