"""Spreads new SSH connections over time."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from nodeproof.transport.base import LinkError

# By default sshd starts to drop connections once 10 have not yet logged in (MaxStartups 10:30:100).
_PER_SERVER = 8
# A login that takes longer than this is probably waiting on a dead node behind the bastion, not on the bastion.
_LEASE_SECONDS = 4.0
# Handshakes compete for this process's one interpreter; too many at once and all of them time out.
_PER_PROCESS = 48


class Pacer:
    def __init__(self, processes: int, halt: threading.Event) -> None:
        self._per_server = max(1, _PER_SERVER // processes)
        self._halt = halt
        self._changed = threading.Condition()
        self._leases: dict[str, list[float]] = defaultdict(list)

    @contextmanager
    def turn(self, server: str) -> Iterator[None]:
        """Wait until `server`, the first hop, can take another login."""
        halted_already = self._halt.is_set()  # Then the login is for stopping a job, and must go ahead.
        with self._changed:
            while not self._has_room(server):
                if self._halt.is_set() and not halted_already:
                    raise LinkError("the run was stopped")
                self._changed.wait(0.5)
            expiry = time.monotonic() + _LEASE_SECONDS
            self._leases[server].append(expiry)
        try:
            yield
        finally:
            with self._changed:
                self._leases[server].remove(expiry)
                if not self._leases[server]:
                    del self._leases[server]
                self._changed.notify(2)

    def _has_room(self, server: str) -> bool:
        now = time.monotonic()
        live = {name: sum(expiry > now for expiry in leases) for name, leases in self._leases.items()}
        return live.get(server, 0) < self._per_server and sum(live.values()) < _PER_PROCESS
