"""What EC2 says of the instance. Only with `--ec2-status`."""

import pytest

import nodeproof
from nodeproof import Findings, Node
from nodeproof.hardware.host.ec2 import STATUS, Status

pytestmark = pytest.mark.ec2

statuses = nodeproof.probe(STATUS)

FAILING_HOST = ("instance-retirement", "instance-stop")


def test_ec2_events(node: Node, statuses: list[Status], findings: Findings) -> None:
    """EC2 has scheduled nothing that would interrupt a job.

    Verdicts: `replace` when it will retire or stop the instance; `monitor` for a reboot or maintenance
    Run against: a stand-in for the API
    """
    for status in statuses:
        for event in (event for event in status.events if not event.over):
            message = f"EC2 has scheduled {event.code} from {event.not_before or 'any time'}: {event.description}"
            verdict = "replace" if event.code in FAILING_HOST else "monitor"
            findings.add(verdict, message, component=status.instance_id * node.host.from_file)


def test_ec2_status(node: Node, statuses: list[Status], findings: Findings) -> None:
    """EC2's status checks pass.

    Verdicts: `replace` when the host is impaired; `inconclusive` when the instance or a volume is, which software can
        cause; `monitor` when EC2 cannot tell yet
    Run against: moto, a stand-in for the API
    """
    for status in statuses:
        checks = {"system": status.system_status, "instance": status.instance_status, "EBS": status.attached_ebs_status}
        for name, check in checks.items():
            if check.status == "impaired":
                verdict = "replace" if name == "system" else "inconclusive"
            elif check.status == "ok" or (name == "EBS" and check.status in ("", "not-applicable")):
                continue
            else:
                verdict = "monitor"
            message = f"EC2's {name} status check is {check.status or 'not shown'}"
            findings.add(verdict, message, component=status.instance_id * node.host.from_file, threshold=name)
