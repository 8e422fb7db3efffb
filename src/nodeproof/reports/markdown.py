"""Templates in Markdown, in which text from a node stays text."""

import re
from collections.abc import Iterable
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from nodeproof.model.text import printable
from nodeproof.reports import digest, faults

TEMPLATES = Path(__file__).with_name("templates")

_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "\n": " "}
# An underscore inside a word is no markup, and a bracket is none without what would make it a link.
_SPECIAL = re.compile(r"[<>&\n\\`*|~]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|(?<=\])[(:\[]")


class _Markdown(str):
    """Already safe."""


def inline(value: object) -> str:
    if isinstance(value, _Markdown):
        return value
    return _SPECIAL.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), printable(str(value)))


def _block(lines: Iterable[str]) -> str:
    text = printable("\n".join(lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return _Markdown(f"{fence}\n{text}\n{fence}")


_ENVIRONMENT = Environment(
    loader=FileSystemLoader(TEMPLATES),
    finalize=inline,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    keep_trailing_newline=True,
)


def render(template: str, **values: object) -> str:
    """Every value that the template prints is escaped."""
    return _ENVIRONMENT.get_template(template).render(digest=digest, faults=faults, block=_block, **values)
