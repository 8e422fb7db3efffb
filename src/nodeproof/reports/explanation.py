"""What `nodeproof explain` prints."""

from typing import TextIO

from rich.text import Text

from nodeproof.model.finding import Finding
from nodeproof.model.record import NodeRecord, Record
from nodeproof.model.text import printable
from nodeproof.model.verdict import Verdict
from nodeproof.reports.console import STYLES, console_on

_EVIDENCE_LINES = 2
_METRICS = 12


def show(record: Record, file: TextIO) -> None:
    console = console_on(file)
    for node in record.nodes:
        console.print(Text.assemble((printable(node.name), "bold"), ": ", (node.verdict.value, STYLES[node.verdict])))
        # What many checks say alike, such as that the driver is dead, is said once.
        distinct: dict[str, Finding] = {}
        for finding in node.findings:
            distinct.setdefault(finding.text, finding)
        for finding in distinct.values():
            word = "note" if finding.verdict == Verdict.HEALTHY else finding.verdict.value
            console.print(Text.assemble("  ", (word, STYLES[finding.verdict]), f" {finding.check}: {finding.text}"))
            for line in finding.evidence[:_EVIDENCE_LINES]:
                console.print(f"      {line}", style="dim")
        for line in _details(node):
            console.print(f"  {line}")
    console.print("A file shows only part of a node. Every check not listed as judged is untested.", style="dim")


def _details(node: NodeRecord) -> list[str]:
    lines = [
        f"{m.name}{f' ({m.component})' * bool(m.component)}: {m.value:g} {m.unit}" for m in node.metrics[:_METRICS]
    ]
    if len(node.metrics) > _METRICS:
        lines.append(f"... and {len(node.metrics) - _METRICS} more figures, with --json")
    judged = [check for check, state in node.checks.items() if state != "skipped" and check != "tested"]
    not_shown = [check for check, state in node.checks.items() if state == "skipped"]
    return lines + [
        f"{title}: {', '.join(checks)}" for title, checks in (("judged", judged), ("not shown", not_shown)) if checks
    ]
