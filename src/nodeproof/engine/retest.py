"""A retest: which nodes are carried over, which are borrowed as partners, and how the records merge."""

from collections import Counter
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from nodeproof.engine.manifest import Inherited
from nodeproof.hardware.base import Host
from nodeproof.model import migration
from nodeproof.model.record import Outcome, Record

_FEWEST_PARTNERS = 4
"""Blame needs two partners that have proved themselves with each other, and a spare if one is busy."""


def inherit(record: Record, cluster_outcomes: Sequence[Outcome], offered: Collection[str]) -> Inherited:
    """Of the `offered` nodes, those that the record does not accept are tested again."""
    carried = {node.name: node.tested_in for node in record.nodes if node.accepted or node.name not in offered}
    attempts = {}
    for node in map(migration.of_node, record.nodes):
        last = node.as_attempt(node.tested_in)
        attempts[node.name] = node.attempts if node.name in carried else (*node.attempts, last)
    outcomes = [outcome for outcome in cluster_outcomes if outcome.test.node in carried]
    for outcome in cluster_outcomes:
        if not outcome.test.node and (kept := _restricted(outcome, carried)).covers:
            test_id = outcome.test.id if outcome.test.id.endswith(")") else f"{outcome.test.id} (run {record.run.id})"
            outcomes.append(replace(kept, test=replace(outcome.test, id=test_id)))
    return Inherited(carried, outcomes, {name: found for name, found in attempts.items() if found})


def with_partners(accepted: Sequence[Host], inherited: Inherited) -> list[str]:
    """The nodes for the cluster checks: those tested in this run, and a few like ones that were carried over."""
    tested = Counter(host.kind for host in accepted if host.name not in inherited.carried)
    room = {kind: max(count, _FEWEST_PARTNERS) for kind, count in tested.items()}
    chosen = []
    for host in accepted:
        if host.name not in inherited.carried:
            chosen.append(host.name)
        elif room.get(host.kind):
            room[host.kind] -= 1
            chosen.append(host.name)
    return chosen


def merged(outcomes: list[Outcome], inherited: Inherited) -> list[Outcome]:
    """A borrowed partner keeps its own record, whatever a test of the whole fleet now finds."""
    if not inherited.carried:
        return outcomes

    def own(outcome: Outcome) -> Outcome:
        return _restricted(outcome, set(outcome.covers) - inherited.carried.keys()) if outcome.covers else outcome

    return [*map(own, outcomes), *inherited.outcomes]


def _restricted(outcome: Outcome, names: Collection[str]) -> Outcome:
    """A test of the whole fleet, as far as it concerns these nodes."""
    covers = tuple(name for name in outcome.covers if name in names)
    given = (*outcome.scopes, *[()] * len(outcome.findings))
    scopes = [tuple(name for name in scope or covers if name in names) for scope in given]
    kept = [(finding, scope) for finding, scope in zip(outcome.findings, scopes, strict=False) if scope]
    return replace(outcome, covers=covers, findings=tuple(f for f, _ in kept), scopes=tuple(s for _, s in kept))
