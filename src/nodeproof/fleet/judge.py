"""The one function from findings to verdicts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timezone

from nodeproof.fleet import limits, outliers, shared, waivers, whole
from nodeproof.hardware.base import Host
from nodeproof.model.finding import Finding
from nodeproof.model.record import Cause, Gap, Machine, NodeRecord, Outcome, Test
from nodeproof.model.verdict import Verdict, worst


@dataclass(frozen=True)
class Judgement:
    nodes: list[NodeRecord]
    outcomes: list[Outcome]
    """As every report must show them. Their findings add up to the nodes' verdicts."""
    causes: list[Cause]

    @property
    def failed_as_a_whole(self) -> list[str]:
        """The tests of the whole fleet that did not pass. No share of good nodes makes up for one."""
        return [o.test.check for o in self.outcomes if not o.test.node and not o.verdict.accepted]


def judge(
    hosts: Sequence[Host], outcomes: Sequence[Outcome], *, final: bool, stopped: str = "", day: date | None = None
) -> Judgement:
    """At a barrier (not `final`), a node is not yet faulted for the checks that it has not had.

    `day` decides which waivers hold. By default it is today, in UTC.
    """
    day = day or datetime.now(timezone.utc).date()
    named = {host.name: host for host in hosts}
    position = {host.name: number for number, host in enumerate(hosts)}
    ordered = sorted(outcomes, key=lambda outcome: position.get(outcome.test.node, len(hosts)))
    limited = [_limited(named, outcome) for outcome in ordered]
    judged, causes = shared.explain(named, outliers.mark(named, limited))
    by_node: dict[str, list[Outcome]] = defaultdict(list)
    for outcome in judged:
        by_node[outcome.test.node].append(outcome)
    whole_fleet = [whole.spread(outcome, list(position), causes) for outcome in by_node[""]]
    nodes, reported = [], []
    for host in hosts:
        own = [waivers.apply(host, outcome, day) for outcome in by_node[host.name]]
        common = [views[host.name] for _, views in whole_fleet if host.name in views]
        if gap := _gap(host, own + common, final, stopped):
            own.append(gap)
        reported += own
        metrics = (metric for outcome in own + common for metric in outcome.metrics)
        notes = [] if host.unreachable else [*limits.notes(host.thresholds, metrics), *waivers.notes(host, own, day)]
        nodes.append(_record(host, own + common, notes))
    return Judgement(nodes, reported + [outcome for outcome, _ in whole_fleet], causes)


def _limited(hosts: Mapping[str, Host], outcome: Outcome) -> Outcome:
    """A test of the whole fleet is held to its nodes' limits if they all have the same."""
    nodes = [outcome.test.node] if outcome.test.node else outcome.covers
    thresholds = [hosts[name].thresholds for name in nodes if outcome.metrics]
    if not thresholds or any(other.metrics != thresholds[0].metrics for other in thresholds[1:]):
        return outcome
    return limits.apply(thresholds[0], outcome)


def _gap(host: Host, outcomes: list[Outcome], final: bool, stopped: str) -> Outcome | None:
    """Why a node with no finding against it still cannot be accepted."""
    if not worst(outcome.verdict for outcome in outcomes).accepted:
        return None
    withheld = [outcome.test.check for outcome in outcomes if outcome.status == "withheld"]
    if host.unreachable:
        message = host.unreachable
    elif withheld:
        message = f"{', '.join(withheld)} did not run on it: test it again"
    elif not final or any(outcome.status == "ran" for outcome in outcomes):
        return None
    elif stopped:
        message = f"no check ran on it: {stopped}"
    elif host.from_file:
        message = "the file is empty, or is not output that nodeproof can judge"
    else:
        message = "no check ran on it: none of those selected applies to this node"
    finding = Finding(check="tested", verdict=Verdict.INCONCLUSIVE, message=message)
    return Outcome(test=Test(f"nodeproof::tested[{host.name}]", "tested", host.name), findings=(finding,))


def _record(host: Host, outcomes: list[Outcome], notes: list[Finding]) -> NodeRecord:
    findings = sorted((f for outcome in outcomes for f in outcome.findings), key=lambda f: -f.verdict.rank)
    verdict = worst(finding.verdict for finding in findings)
    checks: dict[str, str] = {}
    for outcome in sorted(outcomes, key=lambda outcome: (outcome.status != "skipped", outcome.verdict)):
        ran = outcome.status in ("ran", "unfinished")
        checks[outcome.test.check] = outcome.verdict.value if ran else outcome.status
    identity = host.identity
    return NodeRecord(
        name=host.name,
        verdict=verdict,
        accepted=verdict.accepted,
        instance_type=host.instance_type,
        instance_id=host.identity.instance_id,
        boot_id=host.identity.boot_id,
        groups=tuple(dict.fromkeys([*host.target.groups, *(group for o in outcomes for group in o.groups)])),
        versions={what: version for outcome in outcomes for what, version in outcome.versions},
        checks={outcome.test.check: checks[outcome.test.check] for outcome in outcomes},
        findings=(*findings, *notes),
        metrics=tuple(metric for outcome in outcomes for metric in outcome.metrics),
        untested=tuple(Gap(outcome.test.check, reason) for outcome in outcomes for reason in outcome.untested),
        skipped={outcome.test.check: outcome.reason for outcome in outcomes if outcome.status == "skipped"},
        machine=Machine(maker=identity.maker, model=identity.product, serial=identity.serial, bios=identity.bios),
        location=next((outcome.location for outcome in outcomes if outcome.location), ""),
    )
