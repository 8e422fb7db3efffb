"""A run's raw evidence: a file for each node, with a line of JSON for each command's result."""

from pathlib import Path

import msgspec

from nodeproof.model.command import Result
from nodeproof.model.errors import BadInput
from nodeproof.reports.folder import file_name

SCHEMA = 1


class _Line(msgspec.Struct):
    schema: int
    node: str
    key: str
    result: Result


class _Head(msgspec.Struct):
    schema: int
    key: str = ""


class Evidence:
    """Only the controller writes. Results stay on disk; memory holds where each one is."""

    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder / "evidence"
        self._offsets: dict[str, dict[str, int]] = {}

    def add(self, node: str, key: str, result: Result) -> None:
        offsets = self._index(node)
        self._folder.mkdir(exist_ok=True)
        with self._path(node).open("ab") as file:
            offsets[key] = file.tell()
            file.write(msgspec.json.encode(_Line(SCHEMA, node, key, result)) + b"\n")

    def get(self, node: str, key: str) -> Result | None:
        offset = self._index(node).get(key)
        if offset is None:
            return None
        with self._path(node).open("rb") as file:
            file.seek(offset)
            try:
                return msgspec.json.decode(file.readline(), type=_Line).result
            except (msgspec.DecodeError, UnicodeDecodeError):
                return None

    def _path(self, node: str) -> Path:
        return self._folder / f"{file_name(node)}.jsonl"

    def _index(self, node: str) -> dict[str, int]:
        if node not in self._offsets:
            self._offsets[node] = self._scan(self._path(node))
        return self._offsets[node]

    @staticmethod
    def _scan(path: Path) -> dict[str, int]:
        offsets: dict[str, int] = {}
        if not path.exists():
            return offsets
        offset = 0
        with path.open("rb") as file:
            for line in file:
                try:
                    head = msgspec.json.decode(line, type=_Head)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    head = None  # A runner that was killed may have left half a line.
                if head and head.schema > SCHEMA:
                    raise BadInput(f"{path} has schema {head.schema}, and this release reads {SCHEMA}")
                if head:
                    offsets[head.key] = offset
                offset += len(line)
        return offsets
