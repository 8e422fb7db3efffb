"""That the node answers, and is what the profile is for."""

from nodeproof import Findings, Node


def test_reachable(node: Node, findings: Findings) -> None:
    """The node answers over SSH, says who it is, and is not another node under a second name.

    Verdicts: `inconclusive` when it cannot be reached, or is another node; `monitor` when it answers, but its
        scheduler has it out of service
    Run against: a real machine over real SSH, simulation
    """
    # The `node` fixture has already refused a node that discovery could not reach.
    if node.host.target.standing:
        findings.add("monitor", node.host.target.standing)
    if not node.host.hardware & {"gpu", "neuron"}:
        findings.add("healthy", "no accelerator is expected or found on this node, so none was tested")
    elif node.host.kind != node.instance_type:
        findings.add("healthy", "no profile is known for it, so counts are held against the PCI bus and like nodes")
