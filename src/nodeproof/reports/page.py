"""The part of `report.html` that stands above pytest-html's table of tests."""

import base64
import gzip
from collections import defaultdict
from typing import Any

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from nodeproof.inventory.names import fold
from nodeproof.model.finding import Finding
from nodeproof.model.record import NodeRecord, Record
from nodeproof.reports import digest
from nodeproof.reports.folder import file_name
from nodeproof.reports.markdown import TEMPLATES

STYLES = TEMPLATES / "report.css"

SYMBOLS = {
    "healthy": "✓",
    "monitor": "M",
    "inconclusive": "?",
    "reboot": "R",
    "replace": "X",
    "skipped": "·",
    "withheld": "-",
}
"""So that the page can be read without colour."""

_DATA_LIMIT = 2_500_000
"""Bytes of the page that its data may take. To fit, it sheds lines of evidence, then the ends of messages."""
_DETAIL = ((12, 1000), (2, 400), (0, 200), (0, 60), (0, 0))


def render(record: Record, *, abridged: bool) -> str:
    figures = _figures(record)
    for lines, characters in _DETAIL:
        nodes = [_node(node, lines, characters) for node in record.nodes]
        document = {"nodes": nodes, "figures": figures, "rounds": record.rounds, "symbols": SYMBOLS}
        data = base64.b64encode(gzip.compress(msgspec.json.encode(document), 6)).decode()
        if len(data) <= _DATA_LIMIT:
            break
    racks: dict[str, list[tuple[int, NodeRecord]]] = defaultdict(list)
    for position, node in enumerate(record.nodes):
        racks[node.groups[0] if node.groups else ""].append((position, node))
    environment = Environment(loader=FileSystemLoader(TEMPLATES), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("report.html").render(
        record=record,
        digest=digest,
        fold=fold,
        symbols=SYMBOLS,
        racks=racks,
        data=data,
        script=(TEMPLATES / "report.js").read_text(encoding="utf-8"),
        abridged=abridged,
        shortened=(lines, characters) != _DETAIL[0],
    )


def _node(node: NodeRecord, lines: int, characters: int) -> dict[str, Any]:
    def finding(found: Finding) -> tuple[Any, ...]:
        text = found.text if len(found.text) <= characters else f"{found.text[:characters]}..."
        return found.check, found.verdict, text, found.evidence[:lines], found.reproduce if lines else ""

    return {
        "name": node.name,
        "file": file_name(node.name),
        "verdict": node.verdict,
        "facts": {"Type": node.instance_type, "Instance": node.instance_id, "Run": node.tested_in, **node.versions},
        "checks": node.checks,
        "findings": [finding(found) for found in node.findings],
        "attempts": [(one.run, one.verdict, [finding(found) for found in one.findings[:3]]) for one in node.attempts],
    }


def _figures(record: Record) -> list[dict[str, Any]]:
    """A plot for each metric and instance type. A point is a node's position, a part, a value, and if it is off."""
    plots: dict[tuple[str, str, str], dict[str, Any]] = {}
    for position, node in enumerate(record.nodes):
        quoted = {(finding.component, finding.measured) for finding in node.findings}
        for metric in node.metrics:
            heading = {"name": metric.name, "unit": metric.unit, "type": node.instance_type, "better": metric.better}
            plot = plots.setdefault(
                (node.instance_type, metric.name, metric.unit), {**heading, "limits": set(), "points": []}
            )
            missed = False
            if metric.limit is not None:
                plot["limits"].add(metric.limit)
                missed = metric.value > metric.limit if metric.better == "lower" else metric.value < metric.limit
            off = bool(metric.better) and (missed or (metric.component, metric.value) in quoted)
            plot["points"].append((position, metric.component, float(f"{metric.value:.4g}"), int(off)))
    return sorted(plots.values(), key=lambda plot: (not any(point[3] for point in plot["points"]), not plot["better"]))
