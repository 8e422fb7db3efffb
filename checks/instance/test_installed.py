"""What is installed on the node."""

import nodeproof
from nodeproof import Findings, Node
from nodeproof.hardware.host import VERSIONS, Versions

versions = nodeproof.probe(VERSIONS)


def test_versions(node: Node, versions: Versions, findings: Findings) -> None:
    """The versions of the node's kernel, BIOS, network drivers and communication libraries can be read. They are
    kept with its record.

    Run against: stand-in files over real SSH, simulation
    """
    for what, version in {"kernel": node.identity.kernel, **versions.installed}.items():
        findings.version(what, version)
