"""JSON as the Neuron tools print it: one document or many, on one line or indented, among other text."""

import json
import re
from typing import Any

_DECODER = json.JSONDecoder()


def documents(text: str, opening: re.Pattern[str]) -> tuple[list[Any], bool]:
    """Every document that starts with `opening`, and whether all of them were whole."""
    found, whole, position = [], True, 0
    while start := opening.search(text, position):
        try:
            document, position = _DECODER.raw_decode(text, start.start())
            found.append(document)
        except (ValueError, RecursionError):
            whole, position = False, start.end()
    return found, whole


def table(value: Any, *path: str) -> dict[str, Any]:
    """The object at the path. Empty if it is absent or null."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def whole_number(value: Any) -> int | None:
    return int(value) if re.fullmatch(r"-?[0-9]{1,20}", str(value)) else None
