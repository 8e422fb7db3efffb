"""What every report for people says first, worked out once."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from nodeproof.inventory.names import fold
from nodeproof.model.record import NodeRecord, Record
from nodeproof.model.verdict import Verdict

NEXT_STEPS = {
    Verdict.MONITOR: "usable; keep an eye on it",
    Verdict.INCONCLUSIVE: "fix the cause, then test it again",
    Verdict.REBOOT: "reboot it, then test it again",
    Verdict.REPLACE: "take it out of service and have it replaced",
}


@dataclass(frozen=True)
class Attention:
    """Nodes with the same verdict for the same reasons."""

    nodes: str
    verdict: Verdict
    reasons: tuple[str, ...]


def counts(record: Record) -> dict[Verdict, int]:
    found = Counter(node.verdict for node in record.nodes)
    return {verdict: found[verdict] for verdict in Verdict}


def caveats(record: Record) -> list[str]:
    """Why the run proves less than it seems to."""
    run = record.run
    return [
        *(["SIMULATED: no real hardware was tested."] if run.simulated else []),
        *([f"NARROWED: not every check was selected ({run.narrowed})."] if run.narrowed else []),
        *([f"UNFINISHED: {run.stopped}."] if run.stopped else []),
    ]


def reasons(node: NodeRecord) -> tuple[str, ...]:
    """Worst first. What many checks say alike, such as that the node is unreachable, is said once."""
    checks: dict[str, dict[str, None]] = defaultdict(dict)
    for finding in node.findings:
        if finding.verdict != Verdict.HEALTHY:
            checks[f"see common cause {finding.cause}" if finding.cause else finding.text][finding.check] = None
    return tuple(f"{next(iter(names))}: {text}" if len(names) == 1 else text for text, names in checks.items())


def attention(record: Record) -> list[Attention]:
    alike: dict[tuple[Verdict, tuple[str, ...]], list[str]] = defaultdict(list)
    for node in sorted(record.nodes, key=lambda node: -node.verdict.rank):
        if node.verdict != Verdict.HEALTHY:
            alike[node.verdict, reasons(node)].append(node.name)
    return [Attention(fold(names), verdict, why) for (verdict, why), names in alike.items()]
