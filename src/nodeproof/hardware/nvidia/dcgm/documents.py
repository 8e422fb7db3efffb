"""Finds dcgmi's JSON documents and tables in text that may hold other things too."""

import json
import re
from typing import Any, NamedTuple

_OPENING = re.compile(r'\{\s*(?:"|\Z)')
_MOST_FAILURES = 100
_ROW = re.compile(r"\| ([^|]*)\| (.*)\|\s*$")
_RULE = re.compile(r"\+-+\+-+\+\s*$")


class Table(NamedTuple):
    rows: list[tuple[str, str]]
    """The left cell stripped, and the right one with its padding."""
    whole: bool


def objects(text: str, marker: re.Pattern[str]) -> tuple[list[dict[str, Any]], bool]:
    """The JSON objects that hold the marker, once in each report, and whether none is cut off or damaged."""
    first = marker.search(text)
    if not first:
        return [], True
    found, seen, whole, position, failures = [], 0, True, 0, 0
    decoder = json.JSONDecoder(strict=False)
    while failures < _MOST_FAILURES and (opening := _OPENING.search(text, position)):
        try:
            document, position = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError) as error:
            whole &= getattr(error, "pos", len(text)) < first.start()
            position, failures = opening.end(), failures + 1
            continue
        if count := len(marker.findall(text, opening.start(), position)):
            found.append(document)
            seen += count
    return found, whole and seen == len(marker.findall(text))


def tables(text: str, heading: re.Pattern[str]) -> list[Table]:
    """Each two-column table from its heading down to its closing rule."""
    found = []
    for below in heading.split(text)[1:]:
        rows, whole = [], False
        for line in below.splitlines()[1:]:
            if whole := bool(len(line) < 500 and _RULE.search(line)):
                break
            if len(line) < 500 and (row := _ROW.search(line)):
                rows.append((row[1].strip(), row[2]))
        found.append(Table(rows, whole))
    return found
