"""`metrics.csv`."""

import csv
import io
from pathlib import Path

from nodeproof.model.record import Record
from nodeproof.reports.folder import write_whole


def write(record: Record, folder: Path) -> None:
    text = io.StringIO()
    rows = csv.writer(text)
    rows.writerow(("node", "instance_type", "metric", "component", "value", "unit", "limit", "simulated"))
    simulated = str(record.run.simulated).lower()
    for node in record.nodes:
        for metric in node.metrics:
            names = map(_inert, (node.name, node.instance_type, metric.name, metric.component))
            rows.writerow((*names, metric.value, _inert(metric.unit), metric.limit, simulated))
    write_whole(folder / "metrics.csv", text.getvalue().encode())


def _inert(cell: str) -> str:
    """A spreadsheet runs a cell that starts with one of these as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
