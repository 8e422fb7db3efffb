"""`watch.sqlite`: what must survive a restart. A fault and its event are stored together, or not at all."""

import contextlib
import fcntl
import os
import secrets
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from nodeproof.model.command import Result
from nodeproof.model.errors import BadInput
from nodeproof.watch.faults import Faults

SCHEMA = 1
WINDOW = 3600
"""Counters are judged by their rise over this many seconds, or up to a quarter more."""
MOST_UNDELIVERED = 100_000

_TABLES = (
    "CREATE TABLE identity (id TEXT)",
    "CREATE TABLE faults (node TEXT PRIMARY KEY, faults BLOB)",
    "CREATE TABLE log (node TEXT PRIMARY KEY, result BLOB)",
    "CREATE TABLE baseline (node TEXT, key TEXT, boot_id TEXT, time REAL, result BLOB)",
    "CREATE INDEX by_node ON baseline (node, key, time)",
    "CREATE TABLE event (number INTEGER PRIMARY KEY AUTOINCREMENT, node TEXT, time REAL, line BLOB)",
    "CREATE TABLE delivered (output TEXT PRIMARY KEY, number INTEGER)",
    f"PRAGMA user_version = {SCHEMA}",
)

Stored = tuple[int, str, float, bytes]
"""An event's number, node, time and line."""


class Store:
    """One process at a time holds the folder. Its threads may share this."""

    def __init__(self, folder: Path) -> None:
        self._lock = threading.RLock()
        path = folder / "watch.sqlite"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._holder = os.open(folder / "watch.lock", os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(self._holder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            with self.transaction():
                if not self._ask("SELECT 1 FROM sqlite_master"):
                    for statement in _TABLES:
                        self._ask(statement)
                    self._ask("INSERT INTO identity VALUES (?)", secrets.token_hex(6))
                if (schema := self._ask("PRAGMA user_version")[0][0]) != SCHEMA:
                    raise BadInput(f"{path} has schema {schema}, and this release reads {SCHEMA}")
                self.id: str = self._ask("SELECT id FROM identity")[0][0]
        except BlockingIOError:
            raise BadInput(f"another `nodeproof watch` uses {folder}: give this one its own --state-dir") from None
        except (OSError, sqlite3.Error) as error:
            raise BadInput(f"cannot keep the watch's state in {path}: {error}") from None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def faults(self, node: str) -> Faults:
        rows = self._ask("SELECT faults FROM faults WHERE node = ?", node)
        return msgspec.json.decode(rows[0][0], type=Faults) if rows else {}

    def set_faults(self, node: str, faults: Faults) -> None:
        self._ask("REPLACE INTO faults VALUES (?, ?)", node, msgspec.json.encode(faults))

    def log(self, node: str) -> Result | None:
        rows = self._ask("SELECT result FROM log WHERE node = ?", node)
        return _unpacked(rows[0][0]) if rows else None

    def set_log(self, node: str, log: Result) -> None:
        self._ask("REPLACE INTO log VALUES (?, ?)", node, _packed(log))

    def baselines(self, node: str, boot_id: str) -> dict[str, Result]:
        """The reading at the start of each counter's window."""
        query = "SELECT key, result, min(time) FROM baseline WHERE node = ? AND boot_id = ? GROUP BY key"
        return {key: _unpacked(result) for key, result, _ in self._ask(query, node, boot_id)}

    def add_baseline(self, node: str, key: str, result: Result) -> None:
        """Keeps one reading of each quarter of a window, and only the newest of those before the window."""
        ours, now = "FROM baseline WHERE node = ? AND key = ?", result.received
        self._ask(f"DELETE {ours} AND (boot_id != ? OR time > ?)", node, key, result.boot_id, now)
        times = sorted(time for (time,) in self._ask(f"SELECT time {ours}", node, key))
        if not times or now - times[-1] >= WINDOW / 4:
            self._ask("INSERT INTO baseline VALUES (?, ?, ?, ?, ?)", node, key, result.boot_id, now, _packed(result))
            times.append(now)
        start = max((time for time in times if now - time >= WINDOW), default=0)
        # After a long absence, a rise that has been judged once is not judged for another hour.
        self._ask(f"DELETE {ours} AND time < ?", node, key, max(start, now - 2 * WINDOW))

    def last_number(self) -> int:
        rows = self._ask("SELECT seq FROM sqlite_sequence WHERE name = 'event'")
        return int(rows[0][0]) if rows else 0

    def add_event(self, node: str, time: float, line: bytes) -> None:
        self._ask("INSERT INTO event VALUES (NULL, ?, ?, ?)", node, time, line)

    def subscribe(self, output: str) -> None:
        """An output that is new gets the events from now on."""
        self._ask("INSERT OR IGNORE INTO delivered VALUES (?, ?)", output, self.last_number())

    def pending(self, output: str, most: int) -> Sequence[Stored]:
        query = (
            "SELECT * FROM event WHERE number > (SELECT number FROM delivered WHERE output = ?) ORDER BY number LIMIT ?"
        )
        return self._ask(query, output, most)

    def backlog(self, output: str) -> int:
        return self.last_number() - int(self._ask("SELECT number FROM delivered WHERE output = ?", output)[0][0])

    def delivered(self, output: str, number: int) -> None:
        with self.transaction():
            self._ask("UPDATE delivered SET number = ? WHERE output = ?", number, output)
            oldest = self.last_number() - MOST_UNDELIVERED
            self._ask("DELETE FROM event WHERE number <= max((SELECT min(number) FROM delivered), ?)", oldest)

    def _ask(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._db.execute(query, values).fetchall()


def _packed(result: Result) -> bytes:
    return zlib.compress(msgspec.json.encode(result), 1)


def _unpacked(data: bytes) -> Result:
    return msgspec.json.decode(zlib.decompress(data), type=Result)
