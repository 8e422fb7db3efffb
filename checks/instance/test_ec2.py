"""What EC2 says of the instance. Only with `--ec2-status`."""

import pytest

import nodeproof
from nodeproof import Findings
from nodeproof.hardware.host import EC2_STATUS, Ec2Status

pytestmark = pytest.mark.ec2

statuses = nodeproof.probe(EC2_STATUS)

FAILING_HOST = ("instance-retirement", "instance-stop")


def test_ec2_events(statuses: list[Ec2Status], findings: Findings) -> None:
    """EC2 has scheduled nothing that would interrupt a job.

    Run against: a stand-in for the API
    Codes:
        ec2.scheduled.* (by the event): `replace` when EC2 will retire or stop the instance, as its host is failing.
            `monitor` for a reboot or maintenance: plan jobs around its date.
    """
    for status in statuses:
        for event in (event for event in status.events if not event.over):
            findings.add(
                "replace" if event.code in FAILING_HOST else "monitor",
                f"EC2 has scheduled {event.code} from {event.not_before or 'any time'}: {event.description}",
                code=f"ec2.scheduled.{event.code}",
                kind="event",
                component=status.component,
            )


def test_ec2_status(statuses: list[Ec2Status], findings: Findings) -> None:
    """EC2's status checks pass.

    Run against: moto, a stand-in for the API
    Codes:
        ec2.impaired.system (replace): The host is impaired. Stop and start the instance, to move it to another.
        ec2.impaired.* (inconclusive): The instance, a volume, its performance or an application is impaired, which
            software can cause. Follow EC2's advice, then test again.
        ec2.unknown.* (monitor): EC2 cannot tell yet. Test again in a few minutes.
        ec2.unlisted (inconclusive): EC2 does not list the instance. Check AWS_REGION and the account.
    """
    for status in statuses:
        always = {"system": status.system_status, "instance": status.instance_status}
        if_enabled = {
            "EBS": status.attached_ebs_status,
            "performance": status.performance_status,
            "application": status.application_status,
        }
        for name, check in (always | if_enabled).items():
            message = f"EC2's {name} status check is {check.status or 'not shown'}"
            if check.status == "impaired":
                advice = f"EC2 advises: {check.remediation}" if check.remediation else "see the EC2 console for why"
                verdict, code = "replace" if name == "system" else "inconclusive", f"ec2.impaired.{name.lower()}"
                findings.add(verdict, f"{message}; {advice}", code=code, component=status.component)
            elif check.status != "ok" and (name in always or check.status not in ("", "not-applicable")):
                findings.add("monitor", message, code=f"ec2.unknown.{name.lower()}", component=status.component)
