"""From one verdict after another to the moments at which a fault starts, worsens, changes or clears. Pure."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from nodeproof.model.finding import Finding
from nodeproof.model.record import NodeRecord
from nodeproof.model.verdict import Verdict, worst

UNREADABLE = "reachable"
"""The check that stands for all others on a node that does not answer."""

State = Literal["started", "worsened", "changed", "cleared"]

_MOST_CHANGES = 6
_FIGURES = re.compile(r"(\bS?Xid \d+)|\d+(?:\.\d+)?(?: (?:s|min|h|days)\b)?|s\b")


class Fault(Struct, frozen=True):
    finding: Finding
    boot_id: str
    changes: int = 0


Faults = dict[str, Fault]


class Change(NamedTuple):
    state: State
    key: str
    finding: Finding
    evidence: tuple[str, ...]
    """The lines that no earlier change of this fault has had."""


def verdict_of(faults: Mapping[str, Fault]) -> Verdict:
    return worst(fault.finding.verdict for fault in faults.values())


def update(before: Faults, node: NodeRecord, *, whole: bool) -> tuple[Faults, list[Change]]:
    """`whole` if every check was selected. A fault clears only on the word of a check that could see it."""
    found = _found(node)
    after, changes = {}, []
    blind = {finding.check for finding in node.findings if finding.verdict == Verdict.INCONCLUSIVE}
    for key, fault in before.items():
        if key in found:
            continue
        check, said = fault.finding.check, node.checks.get(fault.finding.check, "gone" if whole else "withheld")
        untested = fault.finding.verdict == Verdict.INCONCLUSIVE
        if not node.boot_id or said == "withheld" or (check in blind and not untested):
            after[key] = fault
        else:
            changes.append(Change("cleared", key, fault.finding, ()))
    for key, finding in found.items():
        old = before.get(key)
        if old is None or (node.boot_id and old.boot_id and old.boot_id != node.boot_id and finding.evidence):
            after[key] = Fault(finding, node.boot_id)
            changes.append(Change("started", key, finding, finding.evidence))
            continue
        new_lines = tuple(line for line in finding.evidence if line not in old.finding.evidence)
        # Such as a link that was down, and has come back. A link that keeps doing so soon worsens instead.
        reworded = new_lines and finding.threshold and _wording(finding.message) != _wording(old.finding.message)
        after[key] = replace(old, finding=finding, boot_id=node.boot_id or old.boot_id)
        if finding.verdict > old.finding.verdict:
            changes.append(Change("worsened", key, finding, new_lines))
        elif reworded and not finding.verdict.condemns and old.changes < _MOST_CHANGES:
            after[key] = replace(after[key], changes=old.changes + 1)
            changes.append(Change("changed", key, finding, new_lines))
    return after, changes


def _found(node: NodeRecord) -> dict[str, Finding]:
    """By a key that stays the same while a fault's counts and ages move."""
    by_key: dict[str, list[Finding]] = defaultdict(list)
    for finding in (finding for finding in node.findings if finding.verdict != Verdict.HEALTHY):
        headline = _wording(re.split(r": |; | \(", finding.message)[0])
        if not node.boot_id:
            by_key[UNREADABLE].append(replace(finding, check=UNREADABLE))
        elif finding.verdict == Verdict.INCONCLUSIVE and not (finding.threshold or finding.evidence):
            by_key[f"untested|{finding.component}|{headline}"].append(finding)  # Many checks may say the same.
        else:
            by_key[f"{finding.check}|{finding.component}|{finding.threshold or headline}"].append(finding)
    return {key: max(findings, key=lambda finding: finding.verdict) for key, findings in by_key.items()}


def _wording(message: str) -> str:
    return _FIGURES.sub(lambda match: match[1] or "", message)
