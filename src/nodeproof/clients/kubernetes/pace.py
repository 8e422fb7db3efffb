"""Keeps a run's requests from crowding an API server."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_AT_ONCE = 32
_PER_SECOND = 200
_LONGEST_PAUSE = 30


class Pace:
    """One process's share of the limits."""

    def __init__(self, processes: int) -> None:
        self._slots = threading.Semaphore(max(2, _AT_ONCE // processes))
        self._interval = processes / _PER_SECOND
        self._lock = threading.Lock()
        self._next = 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._slots:
            while wait := self._take():
                time.sleep(wait)
            yield

    def pause(self, seconds: float) -> None:
        """The server has asked one request to wait. All do, or the others would be turned away in turn."""
        with self._lock:
            self._next = max(self._next, time.monotonic() + min(seconds, _LONGEST_PAUSE))

    def _take(self) -> float:
        """Gives 0 if the turn is taken, or else the time until the next."""
        with self._lock:
            now = time.monotonic()
            if now < self._next:
                return self._next - now
            self._next = now + self._interval
            return 0
