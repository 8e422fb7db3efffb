"""The watch's last readings, as a source of evidence."""

import contextlib
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from nodeproof.engine.sources import Answering, Connect, Source
from nodeproof.hardware.base import AFTER_LOAD, Tool
from nodeproof.model.command import Command, Result, failed
from nodeproof.transport.base import Context

EARLIER = "@earlier"

HasMarker = Callable[[str], object]


def selects(source: Source, in_level: bool, tools: Sequence[Tool[Any]], has_marker: HasMarker) -> bool:
    """Whether a run over this source includes a check."""
    if not isinstance(source, Watched):
        return in_level and not has_marker("followed")
    wanted = not source.only or any(tool.evidence_key in source.only for tool in tools)
    return wanted and bool(in_level or has_marker("windowed"))


def substitute(source: Source, has_marker: HasMarker) -> Callable[[Tool[Any]], Tool[Any]] | None:
    """A check of what changed under load compares an earlier sample with the latest one instead."""

    def earlier(tool: Tool[Any]) -> Tool[Any]:
        return dataclasses.replace(tool, key=tool.evidence_key + EARLIER) if tool.when == "read" else tool

    return earlier if isinstance(source, Watched) and has_marker("windowed") else None


@dataclass(frozen=True)
class Watched:
    """The last readings of nodes that `watch` reads for itself. It notes what the checks ask for, to read that next."""

    readings: dict[str, dict[str, Result]]
    only: frozenset[str]
    """The keys of the tools whose checks are to run. Empty for all checks."""
    asked: dict[str, dict[str, Command]] = field(default_factory=lambda: defaultdict(dict))
    windowed: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The keys of which an earlier reading was wanted too."""
    unanswered: set[str] = field(default_factory=set)
    """The nodes of which something was asked that had not been read."""

    @contextlib.contextmanager
    def open(self, context: Context, processes: int) -> Iterator[Connect]:
        yield lambda target: Answering(functools.partial(self._answer, target.name))

    def _answer(self, node: str, command: Command) -> Result:
        key, results = command.key.removesuffix(AFTER_LOAD).removesuffix(EARLIER), self.readings[node]
        self.asked[node][key] = replace(command, key=key)
        if command.key.endswith(EARLIER):
            self.windowed[node].add(key)
        if found := results.get(command.key) or results.get(key):
            return found
        if command.follows:
            return Result(exit_code=0)
        self.unanswered.add(node)
        return failed("not-run", f"{command.tool} was not run: watch needs a check's commands to stay the same")
