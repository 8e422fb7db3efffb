"""The files that programs read: `verdicts.json` and `accepted-nodes.txt`."""

from pathlib import Path

import msgspec

from nodeproof.model.errors import BadInput
from nodeproof.model.record import SCHEMA, Record
from nodeproof.reports.folder import write_whole


def as_json(record: Record) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record)) + b"\n"


def write(record: Record, folder: Path) -> None:
    write_whole(folder / "verdicts.json", as_json(record))
    accepted = "".join(f"{node.name}\n" for node in record.nodes if node.accepted)
    write_whole(folder / "accepted-nodes.txt", accepted.encode())


def read(folder: Path) -> Record:
    path = folder / "verdicts.json"
    try:
        document = msgspec.json.decode(path.read_bytes(), type=dict)
        if document.get("schema") != SCHEMA:
            raise BadInput(f"{path} has schema {document.get('schema')}, and this release reads {SCHEMA}")
        return msgspec.convert(document, Record)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"{path} is damaged: {error}") from None
