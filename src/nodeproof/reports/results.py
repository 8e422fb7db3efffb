"""The files that programs read: `verdicts.json` and `accepted-nodes.txt`."""

import hashlib
from pathlib import Path

import msgspec

from nodeproof.model.record import SCHEMA, Record
from nodeproof.reports.folder import read_versioned, write_whole


def as_json(record: Record) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record)) + b"\n"


def write(record: Record, folder: Path) -> str:
    """Gives the SHA-256 of `verdicts.json`."""
    data = as_json(record)
    write_whole(folder / "verdicts.json", data)
    accepted = "".join(f"{node.name}\n" for node in record.nodes if node.accepted)
    write_whole(folder / "accepted-nodes.txt", accepted.encode())
    return hashlib.sha256(data).hexdigest()


def read(folder: Path) -> Record:
    return read_versioned(folder / "verdicts.json", Record, SCHEMA)
