"""Recovery of plain EC2 instances. The marks are tags. A replacement is a termination: nothing is launched."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from nodeproof.clients.aws import Aws, AwsError, Reply, batches
from nodeproof.model.errors import ServiceError
from nodeproof.model.text import one_line
from nodeproof.recovery.backend import SCHEMA, Action, Backend, Mark, Member, Stored, Survey

_MARK, _REASON, _COUNTED = "nodeproof:mark", "nodeproof:reason", "nodeproof:counted"
_CALLS = {"reboot": "reboot_instances", "replace": "terminate_instances"}
MEANS = {"reboot": "ec2:RebootInstances", "replace": "ec2:TerminateInstances, which is final"}
_BATCH = 50


class Ec2Backend(Backend):
    name = "ec2"
    schedules = False

    def __init__(self, fleet: Sequence[str]) -> None:
        """`fleet` holds the instance ids of a run's nodes. The breaker counts marks in the whole region."""
        self._ec2, self._fleet = Aws("ec2"), list(fleet)

    def survey(self) -> Survey:
        filters = [("instance-id", list(ids)) for ids in batches(self._fleet, 200)] + [("tag-key", [_COUNTED, _MARK])]
        members, counted = {}, {}
        for name, values in filters:
            wanted: Reply = {"Filters": [{"Name": name, "Values": values}], "IncludeManagedResources": True}
            for reservation in self._ec2.listing("describe_instances", "Reservations", MaxResults=1000, **wanted):
                for instance in reservation["Instances"]:
                    identifier = instance["InstanceId"]
                    tags = {tag["Key"]: tag.get("Value", "") for tag in instance.get("Tags", [])}
                    counted[identifier] = Stored.decode(tags.get(_COUNTED, ""), f"{_COUNTED} on {identifier}").counted
                    if instance["State"]["Name"] not in ("shutting-down", "terminated"):
                        members[identifier] = _member(instance, tags)
        return Survey(members, counted)

    def count(self, member: Member, when: int) -> None:
        self._tag(member, {_COUNTED: Stored(SCHEMA, counted=when).encode() if when else ""})

    def mark(self, member: Member, mark: Mark, evict_at: float | None = None) -> None:
        stored = Stored(SCHEMA, replace(mark, reason="", part=""))
        self._tag(member, {_MARK: stored.encode(), _REASON: one_line(mark.reason, 250)})

    def repair(self, members: Sequence[Member], action: Action) -> Mapping[str, str]:
        return repair(self._ec2, members, action)

    def restore(self, member: Member) -> None:
        self._tag(member, {_MARK: "", _REASON: ""})

    def means(self, member: Member, action: Action) -> str:
        return MEANS[action]

    def _tag(self, member: Member, tags: dict[str, str]) -> None:
        """An empty value removes the tag."""
        if put := [{"Key": key, "Value": value} for key, value in tags.items() if value]:
            self._ec2.call("create_tags", Resources=[member.name], Tags=put)
        if removed := [{"Key": key} for key, value in tags.items() if not value]:
            self._ec2.call("delete_tags", Resources=[member.name], Tags=removed)


def repair(ec2: Aws, members: Sequence[Member], action: Action) -> dict[str, str]:
    """One bad instance fails a whole call, so those of a refused call are tried one by one."""
    refusals: dict[str, str] = {}
    doubt: ServiceError | None = None
    pending = list(batches(members, _BATCH))
    while pending:
        batch = pending.pop()
        try:
            ec2.call(_CALLS[action], repeatable=False, InstanceIds=[member.instance_id for member in batch])
        except AwsError as error:
            if not error.refused:
                doubt = error
            elif len(batch) > 1 and not error.passing:
                pending += batches(batch, 1)
            else:
                refusals |= {member.name: str(error) for member in batch}
    if doubt and not refusals:
        raise doubt
    return refusals


def _member(instance: Reply, tags: dict[str, str]) -> Member:
    identifier, state = instance["InstanceId"], instance["State"]["Name"]
    mark = Stored.decode(tags.get(_MARK, ""), f"{_MARK} on {identifier}").mark
    role = tags.get("parallelcluster:node-type", "")
    return Member(
        name=identifier,
        instance_id=identifier,
        protected=f"ParallelCluster's {role}" if role in ("HeadNode", "LoginNode") else "",
        held=f"it is {state}" if state in ("stopping", "stopped") else "",
        mark=mark and replace(mark, reason=tags.get(_REASON, "")),
        repairing=state == "pending",
    )
