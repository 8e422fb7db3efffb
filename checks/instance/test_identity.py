"""That the node answers, and is what the profile is for."""

from nodeproof import Findings, Node


def test_reachable(node: Node, findings: Findings) -> None:
    """The node answers, says who it is, and is not another node under a second name.

    Run against: a real machine over real SSH, simulation
    Codes:
        node.unreachable (inconclusive): It does not answer, or its name leads to another node. Mend the login.
        node.out-of-service (monitor): It answers, but its scheduler has it down, drained or not ready.
        node.no-accelerator (a note): No accelerator is expected or found, so none was tested.
        node.no-profile (a note): Its type is not known, so it is held against its PCI bus and like nodes.
    """
    # The `node` fixture has already refused a node that discovery could not reach.
    if node.scheduler_state:
        findings.add("monitor", node.scheduler_state, code="node.out-of-service", kind="event")
    if not node.hardware & {"gpu", "neuron"}:
        message = "no accelerator that nodeproof can test is expected or found on this node, so none was tested"
        findings.add("healthy", message, code="node.no-accelerator")
    elif not node.has_profile:
        message = "no profile is known for it, so counts are held against the PCI bus and like nodes"
        findings.add("healthy", message, code="node.no-profile")
