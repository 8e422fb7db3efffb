"""Repeats of one message, folded into one event."""

from collections.abc import Iterable, Sized
from dataclasses import dataclass, field

from nodeproof.hardware.kernel.lines import Entry
from nodeproof.hardware.kernel.log import KernelLog
from nodeproof.model.errors import Untested

MOST_EVENTS = 10_000
_FIRST_KEPT = 11


class Trail:
    """The entries of one event. All are counted, but only those that a finding shows are kept."""

    last: Entry

    def __init__(self) -> None:
        self._first: list[str] = []
        self._count = 0

    def append(self, entry: Entry) -> None:
        if self._count < _FIRST_KEPT:
            self._first.append(entry.line)
        self._count += 1
        self.last = entry

    def __len__(self) -> int:
        return self._count

    @property
    def lines(self) -> list[str]:
        if self._count <= _FIRST_KEPT + 1:
            return self._first + ([self.last.line] if self._count > _FIRST_KEPT else [])
        return [*self._first[:-1], f"... {self._count - _FIRST_KEPT} more lines", self.last.line]


def make_room(events: Sized) -> None:
    """Call it before adding an event. No one machine comes near the limit."""
    if len(events) >= MOST_EVENTS:
        raise Untested(f"the log tells of over {MOST_EVENTS:,} different faults or parts: give one node's in each file")


@dataclass
class Event:
    kind: str
    part: str
    entries: Trail = field(default_factory=Trail)
    count: int = 0
    """How often it happened. One occurrence may take several lines."""
    recovered: str = ""
    """What the log shows after its last occurrence, if that proves it over."""

    @property
    def lines(self) -> list[str]:
        return self.entries.lines

    def tally(self, log: KernelLog) -> str:
        """Such as "3 times, last 2.0 h ago"."""
        ago = log.ago(self.entries.last)
        if self.count <= 1:
            return f"once, {ago}" if ago else "once"
        return f"{self.count} times, last {ago}" if ago else f"{self.count} times"


class Events:
    """Collects events in the order of the log."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], Event] = {}

    def add(self, kind: str, part: str, entry: Entry, count: int = 1) -> Event:
        if (kind, part) not in self._found:
            make_room(self._found)
            self._found[kind, part] = Event(kind, part)
        event = self._found[kind, part]
        event.entries.append(entry)
        event.count += count
        event.recovered = ""
        return event

    def recover(self, kinds: Iterable[str], part: str, proof: str) -> None:
        for kind in kinds:
            if event := self._found.get((kind, part)):
                event.recovered = proof

    def all(self) -> list[Event]:
        return list(self._found.values())
