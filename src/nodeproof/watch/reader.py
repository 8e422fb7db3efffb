"""Reads one node, on threads of its own, so that it delays no other.

It runs the commands that the checks asked for when they last judged the node. The checks then get these results.
"""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Literal

from msgspec.structs import replace

from nodeproof.hardware.host import identity
from nodeproof.hardware.kernel import follow
from nodeproof.hardware.kernel.log import KERNEL_LOG
from nodeproof.model.command import Command, Result, failed
from nodeproof.transport.remote import RemoteShell

LOG = KERNEL_LOG.evidence_key
WHOLE: Literal[""] = ""
"""In place of a command's key: a whole reading is new."""

_SHORT_LIVED_SECONDS = 30
_LONGEST_PAUSE = 60


class Reader:
    def __init__(self, shell: RemoteShell, log: Result | None, news: Callable[[str], None], *, follows: bool) -> None:
        """`log` is the kernel log as an earlier process last had it. `news` is told the key of what has changed."""
        self._shell, self._news, self._follows = shell, news, follows
        self._lock = threading.Lock()
        self._commands = {identity.COMMAND.key: identity.COMMAND}
        self._results: dict[str, Result] = {}
        self._heard: dict[str, Result] = {}
        self._log = log
        self._due, self._stop = threading.Event(), threading.Event()
        self._whole = True
        self._threads: dict[str, threading.Thread] = {}
        self._start("poll", self._serve)

    @property
    def results(self) -> dict[str, Result]:
        """The last whole reading, with what has been heard since."""
        with self._lock:
            boot = self._boot()
            readable = follow.lines_of(self._results.get(LOG, Result()))
            later = self._heard | ({LOG: self._log} if self._log and readable else {})
            return self._results | {key: result for key, result in later.items() if boot and result.boot_id == boot}

    def poll(self) -> None:
        self._whole = True
        self._due.set()

    def learn(self, asked: Mapping[str, Command], *, only_these: bool) -> bool:
        """Gives whether any of the commands has no result yet. They are then run at once."""
        with self._lock:
            polled = {key: command for key, command in asked.items() if not command.follows}
            self._commands = ({identity.COMMAND.key: identity.COMMAND} if only_these else self._commands) | polled
            missing = bool(polled.keys() - self._results.keys())
        if missing:
            self._due.set()
        for command in asked.values() if self._follows else ():
            if command.follows or command.key == LOG:
                self._start(command.key, lambda command=command: self._follow(command))  # type: ignore[misc]
        return missing

    def close(self) -> None:
        self._stop.set()
        self._due.set()

    def join(self, deadline: float) -> None:
        for thread in self._threads.values():
            thread.join(max(0, deadline - time.monotonic()))
        self._shell.close()

    def _boot(self) -> str:
        return self._results.get(identity.COMMAND.key, Result()).boot_id

    def _start(self, name: str, work: Callable[[], None]) -> None:
        if name not in self._threads:
            self._threads[name] = threading.Thread(target=work, daemon=True)
            self._threads[name].start()

    def _serve(self) -> None:
        while self._due.wait() and not self._stop.is_set():
            self._due.clear()
            with self._lock:
                whole, self._whole = self._whole, False
                kept = {} if whole else dict(self._results)
                commands = [command for key, command in self._commands.items() if key not in kept]
            try:
                results = kept | self._read(commands)
            except Exception as error:
                results = {identity.COMMAND.key: failed("lost", f"an error of nodeproof's own: {error!r}")}
            if lost := next((result for result in results.values() if result.failure == "lost"), None):
                results = {identity.COMMAND.key: lost}
            elif len({result.boot_id for result in results.values()} - {""}) > 1:
                self.poll()
                continue
            with self._lock:
                self._results = results
                self._take_log(results.get(LOG))
            self._news(WHOLE)

    def _read(self, commands: list[Command]) -> dict[str, Result]:
        results, started = {}, time.time()
        for command, result in zip(commands, self._shell.read(commands), strict=True):
            results[command.key] = replace(result, started=started, received=time.time())
        return results

    def _take_log(self, log: Result | None) -> bool:
        """Gives whether it has other lines than the last."""
        before = self._log if log and self._log and self._log.boot_id == log.boot_id else None
        if (
            log is None
            or log.failure
            or not follow.lines_of(log)
            or (before and follow.read_at(before) > follow.read_at(log))
        ):
            return False
        self._log = follow.carry_over(before, log) if before else log
        return not before or follow.lines_of(before) != follow.lines_of(self._log)

    def _follow(self, command: Command) -> None:
        pause = 1.0
        while not self._stop.is_set():
            began = time.monotonic()
            for news in self._shell.follow(follow.BELL if command.key == LOG else command, self._stop):
                if news.boot_id != self._boot():
                    self.poll()
                elif self._reread_log(command) if command.key == LOG else self._hear(command.key, news):
                    self._news(command.key)
            pause = min(2 * pause, _LONGEST_PAUSE) if time.monotonic() - began < _SHORT_LIVED_SECONDS else 0.5
            self._stop.wait(pause)

    def _reread_log(self, command: Command) -> bool:
        log = self._read([command])[LOG]
        with self._lock:
            return self._take_log(log)

    def _hear(self, key: str, news: Result) -> bool:
        """A notice that is only repeated waits for the next poll."""
        with self._lock:
            before, self._heard[key] = self._heard.get(key), news
        return not before or _gist(before) != _gist(news)


def _gist(news: Result) -> set[str]:
    return {line for line in news.stdout.splitlines() if "Timestamp" not in line}
