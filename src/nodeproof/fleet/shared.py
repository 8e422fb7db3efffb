"""Common causes. Hardware fails a node at a time, so a threshold that most like nodes miss alike is set-up."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from nodeproof.model.record import Cause, Finding, Outcome
from nodeproof.model.verdict import Verdict
from nodeproof.tools.base import Host

_FEWEST_NODES = 3
_ALIKE = 0.1
"""Measurements within this share of their median are alike. Counts must be equal."""

_Misses = dict[str, list[Finding]]
"""By node."""


def explain(hosts: Mapping[str, Host], outcomes: Sequence[Outcome]) -> tuple[list[Outcome], list[Cause]]:
    """The outcomes with each shared miss turned into a set-up finding, and a cause for each."""
    measured: dict[tuple[str, str], set[str]] = defaultdict(set)
    missed: dict[tuple[str, str, str], _Misses] = defaultdict(lambda: defaultdict(list))
    for outcome in outcomes:
        node, check = outcome.test.node, outcome.test.check
        if not node or outcome.status != "ran":
            continue
        if outcome.verdict != Verdict.INCONCLUSIVE or any(finding.threshold for finding in outcome.findings):
            measured[hosts[node].kind, check].add(node)
        for finding in outcome.findings:
            if finding.threshold and not finding.verdict.accepted:
                missed[hosts[node].kind, check, finding.threshold][node].append(finding)

    causes: list[Cause] = []
    explained: dict[tuple[str, Finding], Cause] = {}
    for (kind, check, threshold), misses in missed.items():
        alike, among = _alike(misses), len(measured[kind, check])
        if among >= _FEWEST_NODES and len(alike) * 2 > among:
            example = next(iter(alike.values()))[0].message
            message = (
                f"{len(alike)} of {among} like nodes ({kind}) miss {threshold} in the same way, so the set-up or "
                f"the threshold is the likely cause, not their hardware. For example: {example}"
            )
            causes.append(Cause(id=len(causes) + 1, check=check, message=message, nodes=tuple(alike)))
            explained |= {(node, finding): causes[-1] for node, found in alike.items() for finding in found}
    return [_amended(outcome, explained) for outcome in outcomes], causes


def _alike(misses: _Misses) -> _Misses:
    """The findings whose measurement is the usual one. One that is far worse keeps its own verdict."""
    values = [f.measured for found in misses.values() for f in found if f.measured is not None]
    if not values:
        return misses
    usual = statistics.median_low(values)
    margin = 0 if all(isinstance(value, int) for value in values) else abs(usual) * _ALIKE
    near = {
        node: [f for f in found if f.measured is None or abs(f.measured - usual) <= margin]
        for node, found in misses.items()
    }
    return {node: found for node, found in near.items() if found}


def _amended(outcome: Outcome, explained: Mapping[tuple[str, Finding], Cause]) -> Outcome:
    def amend(finding: Finding) -> Finding:
        cause = explained.get((outcome.test.node, finding))
        if not cause:
            return finding
        message = f"{finding.message}; most like nodes show the same, so check the set-up and the threshold"
        return replace(finding, verdict=Verdict.INCONCLUSIVE, message=message, cause=cause.id)

    return replace(outcome, findings=tuple(map(amend, outcome.findings))) if outcome.findings else outcome
