"""A host file saved from a spreadsheet."""

import csv
import re
from typing import NamedTuple

from nodeproof.inventory.lines import Line, at_line
from nodeproof.inventory.names import MAX_NODES, check_host, check_user, parse_entry, parse_port
from nodeproof.model.errors import BadInput
from nodeproof.model.target import Target

_TITLES = {
    "name": ("name", "node", "nodename", "hostname", "host", "hosts", "nodes"),
    "address": ("address", "ip", "ipaddress", "privateip", "privateipaddress", "host", "hostname"),
    "user": ("user", "username", "sshuser"),
    "port": ("port", "sshport"),
    "group": ("group", "groups", "rack", "leaf", "switch"),
}
_TITLE_ROWS = 10


class Header(NamedTuple):
    number: int
    delimiter: str
    width: int
    columns: dict[str, int]


def find_header(lines: list[Line]) -> Header | None:
    """The header row, which may stand below a title."""
    for position, line in enumerate(lines[:_TITLE_ROWS]):
        delimiter = max(",;\t|", key=line.text.count)
        titles = [re.sub(r"[\W_]", "", cell).lower() for cell in _cells(line, delimiter)]
        columns: dict[str, int] = {}
        for meaning, spellings in _TITLES.items():
            found = [titles.index(title) for title in spellings if title in titles]
            if free := [column for column in found if column not in columns.values()]:
                columns[meaning] = free[0]
        # Further down a plain list, a lone `node` is a host of that name.
        lone = len(titles) == 1 and position > 0 and not any(" " in row.text for row in lines[:position])
        if ("name" in columns or "address" in columns) and not lone:
            return Header(line.number, delimiter, len(titles), columns)
    return None


def parse(header: Header, lines: list[Line]) -> list[Target]:
    titles = next(line.text for line in lines if line.number == header.number)
    targets: list[Target] = []
    for line in lines:
        if line.number > header.number and line.text != titles:
            with at_line(line):
                targets += _row(header, line)
                if len(targets) > MAX_NODES:
                    raise BadInput(f"over the limit of {MAX_NODES:,} nodes")
    return targets


def _row(header: Header, line: Line) -> list[Target]:
    cells = _cells(line, header.delimiter)
    if any(cells[header.width :]):
        raise BadInput(f"{len(cells)} cells under a header of {header.width}")
    row = {meaning: cells[column] for meaning, column in header.columns.items() if column < len(cells)}
    entry = row.get("name") or row.get("address")
    if not entry:
        raise BadInput("the row names no host")
    named = parse_entry(entry)
    address = check_host(row["address"]) if row.get("name") and row.get("address") else ""
    if address and len(named) > 1:
        raise BadInput(f"{entry} is {len(named)} nodes, but the row has one address")
    user = check_user(row["user"]) if row.get("user") else ""
    port = parse_port(row["port"].removesuffix(".0"), entry) if row.get("port") else 0
    groups = (row["group"],) if row.get("group") else ()
    return [Target(t.name, address or t.host, t.user or user, t.port or port, groups) for t in named]


def _cells(line: Line, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line.text], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error as error:
        raise BadInput(f"line {line.number}: {error}") from None
