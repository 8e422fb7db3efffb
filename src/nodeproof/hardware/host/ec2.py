"""EC2's own view of an instance: `DescribeInstanceStatus`. The runner asks, not the node."""

import msgspec
from msgspec import Struct

from nodeproof.hardware.base import Host, Tool, completed, unreadable
from nodeproof.model.command import Command, Result
from nodeproof.model.errors import Untested

KEY = "ec2-status"


class Check(Struct, frozen=True, rename="pascal"):
    status: str = ""


class Event(Struct, frozen=True, rename="pascal"):
    code: str = ""
    description: str = ""
    not_before: str = ""

    @property
    def over(self) -> bool:
        """Finished events stay listed for up to a week."""
        return self.description.startswith(("[Completed]", "[Canceled]"))


class Status(Struct, frozen=True, rename="pascal"):
    instance_id: str
    events: tuple[Event, ...] = ()
    system_status: Check = Check()
    instance_status: Check = Check()
    attached_ebs_status: Check = Check()


class _Reply(Struct, rename="pascal"):
    instance_statuses: list[Status]


def _command(host: Host) -> Command:
    instance = host.identity.instance_id
    return Command(script=instance, by_hand=f"aws ec2 describe-instance-status --instance-ids {instance}")


def parse(result: Result) -> list[Status]:
    try:
        found = msgspec.json.decode(completed(result).stdout, type=_Reply).instance_statuses
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise unreadable("ec2:DescribeInstanceStatus", result) from None
    if not found:
        raise Untested("EC2 does not list this instance: check AWS_REGION and the account. HyperPod's are never listed")
    return found


_SIGN = '"InstanceStatuses"'
STATUS = Tool(KEY, _command, parse, recognise=lambda text: _SIGN in text, signs=(_SIGN,))
