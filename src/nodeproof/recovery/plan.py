"""Which of a run's nodes may be recovered, and from which step. It only reads."""

import calendar
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from nodeproof.model.errors import BadInput
from nodeproof.model.identity import Identity
from nodeproof.model.record import NodeRecord, Record
from nodeproof.model.target import Target
from nodeproof.model.text import duration, one_line
from nodeproof.model.verdict import Verdict
from nodeproof.recovery.backend import Member, Survey
from nodeproof.recovery.journal import Entry, Step
from nodeproof.recovery.looks import Look

FINAL: tuple[Step, ...] = ("restored", "gone", "condemned")


@dataclass
class Case:
    """A condemned node on its way back to service."""

    target: Target
    verdict: NodeRecord
    entry: Entry
    """The step that it has reached."""
    new: bool
    """The breaker has yet to admit it."""

    @property
    def part(self) -> str:
        return self.verdict.findings[0].component


@dataclass
class Plan:
    cases: list[Case] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)
    """The condemned nodes that are left alone, each with the reason."""


def condemned(record: Record) -> list[NodeRecord]:
    if record.run.simulated:
        raise BadInput(f"run {record.run.id} is simulated, so there is nothing real to recover")
    if record.run.stopped:
        # Until all like nodes have been seen, a wrong threshold looks like one node's fault.
        raise BadInput(f"run {record.run.id} is unfinished ({record.run.stopped}): finish it with --resume")
    return [node for node in record.nodes if node.verdict.condemns]


def make(
    record: Record,
    targets: Mapping[str, Target],
    backend: str,
    survey: Survey,
    looks: Mapping[str, Look],
    journal: Mapping[str, Entry],
    max_age: float,
) -> Plan:
    plan = Plan()
    for node in condemned(record):
        target, seen, entry = targets[node.name], looks[node.name], journal.get(node.name)
        if entry and entry.backend != backend:
            raise BadInput(f"the recovery of this run was begun --with {entry.backend}, and must go on with that")
        if entry and entry.step != "mark":
            plan.cases.append(Case(target, node, entry, new=False))
            continue
        member = find(survey, target, node, seen.identity)
        if member is None:
            plan.refused[node.name] = f"{backend} has no one node that it could be"
        elif member.name in [case.entry.member for case in plan.cases]:
            plan.refused[node.name] = f"it is {member.name}, which is in the plan under another name"
        elif why := _untouchable(member) or _stale(record, node, member, seen, max_age):
            plan.refused[node.name] = why
        else:
            plan.cases.append(Case(target, node, _first_entry(node, backend, member), new=True))
    return plan


def find(survey: Survey, target: Target, node: NodeRecord, seen: Identity | None) -> Member | None:
    """By the surest sign that fits. A sign that fits several says nothing."""
    members, hostname = survey.members.values(), seen.hostname if seen else ""
    names = [node.name, target.host, target.address, hostname, hostname.partition(".")[0]]
    candidates = [
        [member for member in members if node.boot_id and member.boot_id == node.boot_id],
        [member for member in members if node.instance_id and member.instance_id == node.instance_id],
        *([member for member in members if member.name == name] for name in names),
        *([member for member in members if name and name in member.aliases] for name in names),
    ]
    return next((found[0] for found in candidates if len(found) == 1), None)


def _untouchable(member: Member) -> str:
    if member.protected:
        return f"it is {member.protected}, which is never recovered"
    if member.held:
        return f"somebody else has taken it out of service: {member.held}"
    return "it is in maintenance" if member.mark and member.mark.action == "maintenance" else ""


def _stale(record: Record, node: NodeRecord, member: Member, seen: Look, max_age: float) -> str:
    if member.mark and member.mark.sent and member.mark.sent.boot_id == node.boot_id:
        return ""  # We have asked for its repair already, so it may well have changed.
    if (age := time.time() - _tested_at(record, node)) > max_age:
        return f"its verdict is stale: it is {duration(age)} old (see --max-age)"
    now = seen.identity or Identity()
    for instance_id in filter(None, (now.instance_id, member.instance_id)):
        if node.instance_id and instance_id != node.instance_id:
            return f"its verdict is stale: it is for {node.instance_id}, and the node is now {instance_id}"
    boots = {now.boot_id, member.boot_id} - {""}
    if not boots:
        return f"its verdict may be stale, as it does not say which boot it is in: {seen.obstacle}"
    return "" if boots == {node.boot_id} else "its verdict is stale: the node has restarted since it was tested"


def _tested_at(record: Record, node: NodeRecord) -> float:
    if node.tested_in in ("", record.run.id):
        return calendar.timegm(time.strptime(record.run.started, "%Y-%m-%dT%H:%M:%SZ")) + record.run.seconds
    return calendar.timegm(time.strptime(node.tested_in[:15], "%Y%m%d-%H%M%S"))  # A retest has carried it over.


def _first_entry(node: NodeRecord, backend: str, member: Member) -> Entry:
    worst = node.findings[0]
    # A node that is marked for replacement is not rebooted back into service on a milder verdict.
    replacing = node.verdict == Verdict.REPLACE or (member.mark and member.mark.action == "replace")
    return Entry(
        node=node.name,
        backend=backend,
        member=member.name,
        step="mark",
        action="replace" if replacing else "reboot",
        boot_id=node.boot_id,
        instance_id=node.instance_id,
        reason=one_line(f"{worst.check}: {worst.text}", 200),
    )
