"""`tickets/`: one for each condemned node, and one for each set-up problem however many nodes have it."""

import re
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from nodeproof.model.finding import Finding
from nodeproof.model.record import Metric, NodeRecord, Record
from nodeproof.model.verdict import Verdict
from nodeproof.reports import markdown
from nodeproof.reports.folder import file_name, write_whole

_SETUP_TICKETS = 100
_FIGURES = 30


@dataclass(frozen=True)
class _Figure:
    metric: Metric
    fleet: float
    """The median of like nodes."""


def write(record: Record, folder: Path) -> None:
    tickets = folder / "tickets"
    tickets.mkdir(exist_ok=True)
    for stale in (*tickets.glob("*.md"), *tickets.glob("setup/*.md")):  # From before the run was resumed.
        stale.unlink()
    values: dict[tuple[str, str], list[float]] = defaultdict(list)
    for node in record.nodes:
        for metric in node.metrics:
            values[node.instance_type, metric.name].append(metric.value)
    medians = {key: statistics.median(found) for key, found in values.items()}
    for node in record.nodes:
        if node.verdict.condemns:
            figures = [_Figure(metric, medians[node.instance_type, metric.name]) for metric in _telling(node)]
            text = markdown.render("ticket.md", record=record, node=node, figures=figures[:_FIGURES])
            write_whole(_ticket(folder, node.name), text)
    causes = {cause.id: cause.message for cause in record.causes}
    for number, (finding, nodes) in enumerate(_setup_problems(record)[:_SETUP_TICKETS], 1):
        (tickets / "setup").mkdir(exist_ok=True)
        cause = causes.get(finding.cause or 0, finding.text)
        text = markdown.render("setup_ticket.md", record=record, finding=finding, cause=cause, nodes=nodes)
        write_whole(tickets / "setup" / f"{number}-{file_name(finding.check)}.md", text)


def attach(folder: Path, node: str, name: str, content: bytes) -> None:
    path = folder / "tickets" / f"{file_name(node)}.{name}"
    write_whole(path, content)
    add_note(folder, node, f"Attachment: {path.name}")


def add_note(folder: Path, node: str, note: str) -> None:
    with _ticket(folder, node).open("a", encoding="utf-8") as ticket:
        ticket.write(f"\n{markdown.inline(note)}\n")


def _ticket(folder: Path, node: str) -> Path:
    return folder / "tickets" / f"{file_name(node)}.md"


def _telling(node: NodeRecord) -> list[Metric]:
    """The figures of the parts that are blamed, and those that a finding quotes."""
    blamed = [finding for finding in node.findings if finding.verdict.condemns]
    parts, quoted = {finding.component for finding in blamed}, {finding.measured for finding in blamed}
    return [m for m in node.metrics if m.better and (m.component in parts or m.value in quoted)]


def _setup_problems(record: Record) -> list[tuple[Finding, list[str]]]:
    """Most widespread first. Messages that differ only in the node's name and in numbers are one problem."""
    problems: dict[object, tuple[Finding, dict[str, None]]] = {}
    for node in record.nodes:
        for finding in node.findings:
            if finding.verdict == Verdict.INCONCLUSIVE:
                key = finding.cause or re.sub(r"\d+", "0", finding.message.replace(node.name, ""))
                problems.setdefault(key, (finding, {}))[1][node.name] = None
    return sorted(((finding, list(nodes)) for finding, nodes in problems.values()), key=lambda one: -len(one[1]))
