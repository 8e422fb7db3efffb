"""What a machine's earlier runs add to its verdict."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from nodeproof.model.finding import Finding
from nodeproof.model.record import Metric, NodeRecord, Outcome, Sighting, Test
from nodeproof.model.verdict import Verdict, worst

_DAY = 86400
WINDOW = 30 * _DAY
"""A third reboot within this time means replacement."""
_OUTLIVED_WITHIN = 7 * _DAY
"""After longer, with no run between, the reboot may well have cleared it for a while."""
_FALL = 0.10
_FALL_IN_SPREADS = 6
"""A fall must also be this many standard deviations of how like figures changed between the two runs."""
_CHECK = "history"


def reconsider(
    nodes: Sequence[NodeRecord], outcomes: Sequence[Outcome], past: Mapping[str, Sequence[Sighting]], now: float
) -> tuple[list[NodeRecord], list[Outcome]]:
    """`past` holds, oldest first, the sightings of each node's instance and of the parts in it."""
    own = {node.name: [s for s in past.get(node.name, ()) if same_machine(s.node, node)] for node in nodes}
    falls = _falls(nodes, own)
    escalated: dict[tuple[str, Finding], Finding] = {}
    amended, added = [], []
    for node in nodes:
        for finding in node.findings:
            if finding.verdict == Verdict.REBOOT and (why := _recurs(finding, node, own[node.name], now)):
                message = f"{finding.message}; {why}"
                escalated[node.name, finding] = replace(finding, verdict=Verdict.REPLACE, message=message)
        new = (*_same_board(node, past.get(node.name, ())), *falls[node.name])
        if new:
            added.append(Outcome(test=Test(f"nodeproof::{_CHECK}[{node.name}]", _CHECK, node.name), findings=new))
        amended.append(_amended(node, [escalated.get((node.name, f), f) for f in (*node.findings, *new)]))
    if escalated:
        outcomes = [
            replace(outcome, findings=tuple(escalated.get((outcome.test.node, f), f) for f in outcome.findings))
            for outcome in outcomes
        ]
    return amended, [*outcomes, *added]


def serials(node: NodeRecord) -> set[str]:
    """Virtual machines may show a row of zeros, or nothing."""
    return {part.serial for part in node.parts if part.serial.strip("0") and part.serial != "N/A"}


def same_machine(one: NodeRecord, other: NodeRecord) -> bool:
    """A stopped instance starts again on other hardware under the same id, so the parts count where they are known."""
    if serials(one) and serials(other):
        return bool(serials(one) & serials(other))
    return bool(one.instance_id) and one.instance_id == other.instance_id


def _amended(node: NodeRecord, findings: list[Finding]) -> NodeRecord:
    if tuple(findings) == node.findings:
        return node
    changed = {finding.check for finding in findings if finding not in node.findings}
    checks = {check: worst(f.verdict for f in findings if f.check == check).value for check in changed}
    ordered = tuple(sorted(findings, key=lambda finding: -finding.verdict.rank))
    return replace(node, findings=ordered, verdict=ordered[0].verdict, checks=node.checks | checks)


def _fault(finding: Finding) -> tuple[str, ...]:
    """The same for the same fault, whatever its counts and ages."""
    code = re.search(r"\bS?Xid \d+", finding.message)
    return finding.check, finding.component, finding.threshold, code[0] if code else ""


def _recurs(finding: Finding, node: NodeRecord, past: Sequence[Sighting], now: float) -> str:
    def shows_it(sighting: Sighting) -> bool:
        return any(f.verdict.condemns and _fault(f) == _fault(finding) for f in sighting.node.findings)

    # A board that is new in the machine has no past, and one that has left it took its past along.
    past = [s for s in past if not _swapped(s.node, node)]
    for sighting in reversed(past):
        if now - sighting.time > _OUTLIVED_WITHIN:
            break
        if shows_it(sighting) and sighting.node.boot_id != node.boot_id:
            return f"it has outlived a reboot (seen before in run {sighting.run})"
        if not shows_it(sighting) and sighting.node.checks.get(finding.check) in ("healthy", "monitor"):
            break
    recent = [s for s in past if s.node.boot_id != node.boot_id and now - s.time < WINDOW]
    boots = {s.node.boot_id: s.run for s in recent if s.node.verdict == Verdict.REBOOT}
    if len(boots) >= 2:
        return f"this would be its third reboot in {WINDOW // _DAY} days (runs {', '.join(list(boots.values())[-2:])})"
    return ""


def _swapped(before: NodeRecord, after: NodeRecord) -> bool:
    return bool(serials(before) and serials(after) - serials(before))


def _same_board(node: NodeRecord, past: Sequence[Sighting]) -> Iterator[Finding]:
    for sighting in reversed(past):
        before = sighting.node
        if before.verdict != Verdict.REPLACE or before.instance_id == node.instance_id:
            continue
        blamed = {finding.component for finding in before.findings if finding.verdict == Verdict.REPLACE}
        suspects = {part.serial for part in before.parts if part.component in blamed} or serials(before)
        if back := suspects & serials(node):
            message = (
                f"this is no new board: run {sighting.run} said to replace it, as {before.instance_id or before.name} "
                f"({before.findings[0].text}), and serial {min(back)} is here again"
            )
            yield Finding(check=_CHECK, verdict=Verdict.MONITOR, message=message)
            return


def _falls(nodes: Sequence[NodeRecord], past: Mapping[str, Sequence[Sighting]]) -> dict[str, list[Finding]]:
    changes: dict[str, list[tuple[str, Metric, Metric, str, float]]] = defaultdict(list)
    for node in nodes:
        last = {(m.name, m.component, m.unit): (m, s.run) for s in past[node.name] for m in s.node.metrics}
        for metric in node.metrics:
            before, run = last.get((metric.name, metric.component, metric.unit), (None, ""))
            if before and metric.better and before.value > 0 and metric.value > 0:
                ratio = metric.value / before.value if metric.better == "higher" else before.value / metric.value
                changes[metric.name].append((node.name, metric, before, run, ratio))
    found: dict[str, list[Finding]] = defaultdict(list)
    for changed in changes.values():
        ratios = [change[-1] for change in changed]
        middle = statistics.median(ratios)
        spread = 1.4826 * statistics.median(abs(ratio - middle) for ratio in ratios) if len(ratios) >= 5 else 0
        for name, metric, before, run, ratio in changed:
            if 1 - ratio > max(_FALL, _FALL_IN_SPREADS * spread):
                finding = Finding(
                    check=_CHECK,
                    verdict=Verdict.MONITOR,
                    component=metric.component,
                    message=f"{metric.name} has worsened from {before.value:g} to {metric.value:g} {metric.unit} "
                    f"since run {run}",
                    measured=metric.value,
                    expected=before.value,
                )
                found[name].append(finding)
    return found
