"""Repeats of one message, folded into one event."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from nodeproof.tools.kernel.lines import Entry
from nodeproof.tools.kernel.log import KernelLog


@dataclass
class Event:
    kind: str
    part: str
    entries: list[Entry] = field(default_factory=list)
    count: int = 0
    """How often it happened. One occurrence may take several lines."""
    recovered: str = ""
    """What the log shows after its last occurrence, if that proves it over."""

    @property
    def lines(self) -> list[str]:
        return [entry.line for entry in self.entries]

    def tally(self, log: KernelLog) -> str:
        """Such as "3 times, last 2.0 h ago"."""
        ago = log.ago(self.entries[-1])
        if self.count <= 1:
            return f"once, {ago}" if ago else "once"
        return f"{self.count} times, last {ago}" if ago else f"{self.count} times"


class Events:
    """Collects events in the order of the log."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], Event] = {}

    def add(self, kind: str, part: str, entry: Entry, count: int = 1) -> Event:
        event = self._found.get((kind, part)) or self._found.setdefault((kind, part), Event(kind, part))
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
