"""Host files: a name a line, an MPI hostfile, CSV with a header, or an Ansible inventory in INI form."""

import re
from pathlib import Path

from nodeproof.inventory import ansible, table
from nodeproof.inventory.lines import Line, at_line
from nodeproof.inventory.names import MAX_NODES, parse_entry, split_list
from nodeproof.inventory.notices import notice
from nodeproof.model.errors import BadInput
from nodeproof.model.target import Target
from nodeproof.model.text import read_settings

_MPI_SETTING = re.compile(r"\s+(?:slots|max[_-]slots|count|cpu)\s*=\s*\d+")


def read(path: Path) -> list[Target]:
    text = read_settings(path, "the host file")
    numbered = (Line(number, line.strip(" ")) for number, line in enumerate(text.split("\n"), 1))
    written = [line for line in numbered if line.text.strip(',;\t" ')]
    lines = [line for line in written if not line.commented]
    try:
        if ansible.recognise(lines):
            targets = ansible.parse(lines)
        elif header := table.find_header(written):
            targets = table.parse(header, written) if _is_table(header, lines, path) else _plain(lines)
        else:
            targets = _plain(lines)
    except BadInput as error:
        raise BadInput(f"{path}, {error}") from None
    if not targets:
        raise BadInput(f"the host file {path} names no nodes")
    return targets


def _is_table(header: table.Header, lines: list[Line], path: Path) -> bool:
    """A host may be called `node`, so a header is in doubt where it and all above it could be hosts."""
    try:
        above = [target for line in lines if line.number < header.number for target in _hosts(line)]
    except BadInput:
        return True
    if header.width == 1 and above:
        return False
    if above or header.width == 1:
        notice(f"{path}: line {header.number} is read as a table's header, so the nodes are those below it")
    return True


def _plain(lines: list[Line]) -> list[Target]:
    rows = [split_list(line.text.partition("#")[0].replace(" ", "_")) for line in lines[:2]]
    if len(rows) == 2 and len(rows[0]) == len(rows[1]) > 1:
        raise BadInput(f"line {lines[0].number}: it looks like a table, but no column is called host, name or ip")
    targets: list[Target] = []
    for line in lines:
        with at_line(line):
            targets += _hosts(line)
            if len(targets) > MAX_NODES:
                raise BadInput(f"over the limit of {MAX_NODES:,} nodes")
    return targets


def _hosts(line: Line) -> list[Target]:
    text = _MPI_SETTING.sub("", line.text.partition("#")[0]).strip().strip('"')
    if re.search(r"[^,\s]\s+[^,\s]", re.sub(r"\[[^\]]*\]", "0", text)):
        raise BadInput(f"expected one node, or a table with a 'host' column, not {text[:80]!r}")
    return [target for entry in split_list(text) for target in parse_entry(entry)]
