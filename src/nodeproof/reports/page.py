"""The part of `report.html` that stands above pytest-html's table of tests."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from nodeproof.inventory.names import fold
from nodeproof.model.record import Record
from nodeproof.reports import digest

_TEMPLATES = Path(__file__).with_name("templates")
STYLES = _TEMPLATES / "report.css"


def summary(record: Record) -> str:
    environment = Environment(loader=FileSystemLoader(_TEMPLATES), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("summary.html").render(record=record, digest=digest, fold=fold)
