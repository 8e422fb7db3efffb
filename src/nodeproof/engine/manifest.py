"""`run.json`: what a run was asked to do, so that its evidence can be judged again."""

from pathlib import Path

import msgspec

from nodeproof.fleet.gate import Gate
from nodeproof.model.errors import BadInput
from nodeproof.model.target import Target
from nodeproof.model.verdict import Level

SCHEMA = 1
NAME = "run.json"
BUILT_IN = "nodeproof:"
"""Stands for the folder above the built-in checks, which moves with the installation."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    id: str
    level: Level
    simulated: bool
    instance_type: str
    gate: Gate
    thresholds: str
    """The text of the site's file."""
    paths: list[str]
    keyword: str
    markers: str
    deselect: list[str]
    ignore: list[str]
    targets: list[Target]


def write(manifest: Manifest, folder: Path) -> None:
    (folder / NAME).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")


def read(folder: Path) -> Manifest:
    try:
        document = msgspec.json.decode((folder / NAME).read_bytes(), type=dict)
        if document.get("schema") != SCHEMA:
            raise BadInput(f"{folder / NAME} has schema {document.get('schema')}, and this release reads {SCHEMA}")
        return msgspec.convert(document, Manifest)
    except OSError as error:
        raise BadInput(f"{folder} is not a run's folder: cannot read {NAME}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"{folder / NAME} is damaged: {error}") from None
