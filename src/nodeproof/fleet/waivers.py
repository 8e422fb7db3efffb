"""Waivers: a site may live with a known fault for a time, but it stays in every report."""

import functools
from collections.abc import Collection, Iterable
from datetime import date, datetime, timezone

from msgspec.structs import replace

from nodeproof.hardware.base import Host
from nodeproof.inventory import names
from nodeproof.model.errors import BadInput, nearest
from nodeproof.model.finding import Finding
from nodeproof.model.record import Outcome
from nodeproof.model.text import one_line
from nodeproof.model.verdict import Verdict
from nodeproof.thresholds.file import File
from nodeproof.thresholds.site import Waiver


def day_of(started: float) -> date:
    """The day, in UTC, on which a run began. `started` is in seconds since the epoch."""
    return datetime.fromtimestamp(started, timezone.utc).date()


def check_nodes(files: Iterable[File]) -> None:
    """Refuses a waiver whose node list cannot be read."""
    for one in files:
        for number, waiver in enumerate(one.waivers, 1):
            if problem := _listed(waiver.nodes)[1]:
                raise BadInput(f"{one.name}: nodes in waiver {number}: {problem}")


def condemns(host: Host, check: str, verdict: Verdict, day: date) -> bool:
    """Whether a check's own verdict keeps its node from further load."""
    waiver = _waiver(host, check) if verdict.condemns else None
    return verdict.condemns and not (waiver and day <= waiver.expires)


def apply(host: Host, outcome: Outcome, day: date) -> Outcome:
    waiver = _waiver(host, outcome.test.check) if outcome.findings else None
    if not waiver or host.unreachable or outcome.status != "ran":
        return outcome
    return replace(outcome, findings=tuple(_waived(finding, waiver, day) for finding in outcome.findings))


def notes(host: Host, outcomes: Collection[Outcome], day: date) -> list[Finding]:
    """The node's waivers that had nothing to waive, so that stale and misspelt ones are seen."""
    found = []
    for check in dict.fromkeys(waiver.check for waiver in host.thresholds.waivers):
        waiver, own = _waiver(host, check), [outcome for outcome in outcomes if outcome.test.check == check]
        if not waiver or any(outcome.verdict != Verdict.HEALTHY for outcome in own):
            continue
        if day > waiver.expires:
            message = _expired(waiver)
        elif any(outcome.status == "ran" for outcome in own):
            message = f"its waiver until {waiver.expires} was not needed ({one_line(waiver.reason)})"
        else:
            hint = "" if own else nearest(check, {outcome.test.check for outcome in outcomes})
            message = f"it has a waiver until {waiver.expires}, but no check of that name ran on it{hint}"
        found.append(Finding(check=one_line(check), verdict=Verdict.HEALTHY, message=message))
    return found


def _waived(finding: Finding, waiver: Waiver, day: date) -> Finding:
    if finding.verdict == Verdict.HEALTHY:
        return finding
    if day > waiver.expires:
        return replace(finding, message=f"{finding.message}; {_expired(waiver)}")
    # An inconclusive finding that names no threshold means that nothing was measured.
    if finding.verdict == Verdict.INCONCLUSIVE and not finding.threshold:
        return replace(finding, message=f"{finding.message}; its waiver does not cover what could not be tested")
    message = f"waived until {waiver.expires} ({one_line(waiver.reason)}), else {finding.verdict}: {finding.message}"
    return replace(finding, verdict=Verdict.MONITOR, message=message, cause=None)


def _expired(waiver: Waiver) -> str:
    return f"its waiver expired on {waiver.expires} ({one_line(waiver.reason)})"


def _waiver(host: Host, check: str) -> Waiver | None:
    """Of those for this node and check, the one that lasts longest."""
    known_as = {"*", host.name, host.target.host, *(f"@{group}" for group in host.target.groups)}
    own = [w for w in host.thresholds.waivers if w.check == check and not known_as.isdisjoint(_listed(w.nodes)[0])]
    return max(own, key=lambda waiver: waiver.expires, default=None)


@functools.cache
def _listed(nodes: str) -> tuple[frozenset[str], str]:
    """The names in a node list, or none and why it cannot be read."""
    found: set[str] = set()
    try:
        for entry in names.split_list(nodes):
            special = entry == "*" or entry.startswith("@")
            found.update([entry] if special else (target.name for target in names.parse_entry(entry)))
    except BadInput as error:
        return frozenset(), str(error)
    return frozenset(found), ""
