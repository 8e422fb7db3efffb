"""`summary.md`, for a CI system's page."""

from pathlib import Path

from nodeproof.model.record import Record
from nodeproof.reports import markdown
from nodeproof.reports.folder import write_whole


def write(record: Record, folder: Path) -> None:
    write_whole(folder / "summary.md", markdown.render("summary.md", record=record).encode())
