"""The loop: have the nodes read, judge the readings with the checks, and turn each change into an event."""

import queue
import sqlite3
import time
from collections.abc import Callable, Sequence
from typing import cast

from msgspec.structs import replace

from nodeproof.engine.evidence import IDENTITY
from nodeproof.engine.sampling import Watched
from nodeproof.engine.sources import Connect
from nodeproof.hardware.base import EARLIER
from nodeproof.hardware.host import identity
from nodeproof.model.command import Result
from nodeproof.model.errors import BadInput
from nodeproof.model.record import NodeRecord, Record
from nodeproof.model.target import Target
from nodeproof.transport.remote import RemoteShell
from nodeproof.watch import events, faults
from nodeproof.watch.reader import LOG, WHOLE, Reader
from nodeproof.watch.standing import Standing
from nodeproof.watch.store import Store

Judge = Callable[[Sequence[Target], Watched], Record]
"""Raises `BadInput` if the checks cannot run."""

_MOST_LESSONS = 12
_STRAGGLER_SECONDS = 2.0
"""Once no node has answered for this long, those that have are judged without the rest."""
_CLOSE_SECONDS = 10


class Watcher:
    def __init__(
        self, connect: Connect, store: Store, judge: Judge, notice: Callable[[str], None], *, follows: bool
    ) -> None:
        self._connect, self._store, self._judge, self._notice, self._follows = connect, store, judge, notice, follows
        self._news: queue.SimpleQueue[tuple[str, str]] = queue.SimpleQueue()
        self._readers: dict[str, Reader] = {}
        self._awaited: set[str] = set()
        self._unjudged: set[str] = set()
        self._late: set[str] = set()
        """The nodes that the last pass went ahead without. The next does not wait for them at all."""
        self._last_answer = 0.0
        self._logs: dict[str, float] = {}
        self._settling: set[str] = set()
        self._judged_once = False
        self.nodes: dict[str, Standing] = {}
        """Replaced whole when the list changes, so that other threads may read it."""

    def watch(self, targets: Sequence[Target]) -> None:
        # That a scheduler has a node out of service is no news of its hardware.
        wanted = {target.name: replace(target, standing="", occupants=()) for target in targets}
        kept = {name: node for name, node in self.nodes.items() if wanted.get(name) == node.target}
        for name in self.nodes.keys() - kept.keys():
            reader = self._readers.pop(name)
            reader.close()
            reader.join(time.monotonic())
            self._awaited.discard(name)
        for name in wanted.keys() - kept.keys():
            shell = cast(RemoteShell, self._connect(wanted[name]))
            self._readers[name] = Reader(shell, self._store.log(name), self._teller(name), follows=self._follows)
        self.nodes = {name: kept.get(name) or Standing(t, self._store.faults(name)) for name, t in wanted.items()}

    def poll(self) -> None:
        for name, reader in self._readers.items():
            if name not in self._awaited and name not in self._unjudged:
                self._awaited.add(name)
                reader.poll()

    @property
    def idle(self) -> bool:
        """Every node has been read and judged."""
        return not (self._awaited or self._unjudged)

    def step(self, seconds: float) -> bool:
        """Waits at most this long for news. Gives whether anything was judged."""
        heard: dict[str, set[str]] = {}
        try:
            wait = min(seconds, _STRAGGLER_SECONDS / 4) if self._unjudged else seconds
            news = [self._news.get(timeout=max(wait, 0))]
            while not self._news.empty():
                news.append(self._news.get())
        except queue.Empty:
            news = []
        for name, key in ((name, key) for name, key in news if name in self.nodes):
            if key == WHOLE:
                self._awaited.discard(name)
                self._unjudged.add(name)
                self._last_answer = time.monotonic()
            elif self.nodes[name].record:
                heard.setdefault(name, set()).add(key)
        if heard:
            self._pass(list(heard), frozenset().union(*heard.values()))
        if self._unjudged and (
            self._awaited <= self._late or time.monotonic() - self._last_answer > _STRAGGLER_SECONDS
        ):
            self._unjudged, self._late = set(), set(self._awaited)
            # All are judged together, each on its last reading, so that what most of them miss is put down to set-up.
            self._pass(list(self.nodes), frozenset())
            return True
        return bool(heard)

    def interrupt(self) -> None:
        """Ends a wait in `step`. A signal handler may call it."""
        self._news.put(("", ""))

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for reader in self._readers.values():
            reader.join(deadline)

    def _teller(self, name: str) -> Callable[[str], None]:
        return lambda key: self._news.put((name, key))

    def _pass(self, names: list[str], only: frozenset[str]) -> None:
        readings = {name: results for name in names if (results := self._readers[name].results)}
        for name, results in readings.items():
            baselines = {} if only else self._store.baselines(name, results[IDENTITY].boot_id)
            results |= {key + EARLIER: result for key, result in baselines.items()}
        source = Watched(readings, only)
        try:
            record = self._judge([self.nodes[name].target for name in readings], source)
        except BadInput as error:
            if not self._judged_once:
                raise
            self._notice(f"the checks cannot run, so nothing is judged: {error}")
            return
        self._judged_once = True
        if record.run.stopped:
            return
        judged = [node for node in record.nodes if self._ready(node.name, source, whole=not only)]
        try:
            with self._store.transaction():
                found = {node.name: self._enter(node, source) for node in judged}
        except sqlite3.Error as error:
            self._logs.clear()
            self._notice(f"cannot store the events, and will find them again in the next pass: {error}")
            return
        for node in judged:
            standing = self.nodes[node.name]
            standing.faults = found[node.name]
            if not only:
                standing.record, standing.judged = node, readings[node.name][IDENTITY].received or time.time()

    def _ready(self, name: str, source: Watched, *, whole: bool) -> bool:
        """Whether the checks had all that they asked for. If not, it is fetched, and they are run again."""
        standing, readable = self.nodes[name], not source.readings[name][IDENTITY].failure
        if not readable or standing.lessons >= _MOST_LESSONS:
            standing.lessons = 0
            return True
        # With news from a follower, only some checks run. The others' commands are not forgotten.
        if self._readers[name].learn(source.asked[name], only_these=whole and name not in source.unanswered):
            self._awaited.add(name)
        elif name in source.unanswered:
            self._unjudged.add(name)
        standing.lessons = standing.lessons + 1 if name in source.unanswered else 0
        return name not in source.unanswered

    def _enter(self, node: NodeRecord, source: Watched) -> faults.Faults:
        store, name, results, now = self._store, node.name, source.readings[node.name], time.time()
        whole = not source.only
        if node.boot_id and self._is_settling(name, results[IDENTITY]):
            # Links and drivers are still starting. Only what the kernel has logged counts.
            logged = tuple(finding for finding in node.findings if finding.logged)
            node, whole = replace(node, findings=logged, checks={}), False
        elif whole:
            for key in source.windowed[name]:
                if key in results and not results[key].failure:
                    store.add_baseline(name, key, results[key])
        if (log := results.get(LOG)) and not log.failure and self._logs.get(name) != log.received:
            self._logs[name] = log.received
            store.set_log(name, log)
        before = self.nodes[name].faults
        after, changes = faults.update(before, node, whole=whole)
        if after != before:
            store.set_faults(name, after)
        for change in changes:
            event_id = f"{store.id}-{store.last_number() + 1}"
            store.add_event(
                name, now, events.line(change, name, node.instance_id, faults.verdict_of(after), event_id, now)
            )
        return after

    def _is_settling(self, name: str, result: Result) -> bool:
        settling = identity.parse(result).settling
        if settling and name not in self._settling:
            self._notice(f"{name} has only just started: for now, only its kernel log is judged")
        self._settling = self._settling | {name} if settling else self._settling - {name}
        return settling
