"""The files that programs read: `verdicts.json` and `accepted-nodes.txt`."""

from pathlib import Path

import msgspec

from nodeproof.model.record import SCHEMA, Record
from nodeproof.reports.folder import read_versioned, write_whole


def as_json(record: Record) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record)) + b"\n"


def write(record: Record, folder: Path) -> None:
    write_whole(folder / "verdicts.json", as_json(record))
    accepted = "".join(f"{node.name}\n" for node in record.nodes if node.accepted)
    write_whole(folder / "accepted-nodes.txt", accepted.encode())


def read(folder: Path) -> Record:
    return read_versioned(folder / "verdicts.json", Record, SCHEMA)
