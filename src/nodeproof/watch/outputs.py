"""Where events go. Each output has a thread and a place in the store's queue, so one that is down delays no other."""

import http.client
import os
import sqlite3
import stat
import threading
import time
import urllib.error
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from nodeproof.model.errors import BadInput, ServiceError
from nodeproof.watch.store import QueuedEvent, Store

_LONGEST_PAUSE = 30
_WEBHOOK_SECONDS = 10


@dataclass(frozen=True)
class Output:
    name: str
    send: Callable[[Sequence[QueuedEvent]], None]
    """Raises `OSError` or `ServiceError` unless all have arrived."""
    batch: int = 500


def to_file(path: Path | None) -> Output:
    """Standard output, without a path. A file is opened for each batch, so that it can be rotated."""
    stdout = os.dup(1)  # pytest takes descriptor 1 over during a pass.

    def send(events: Sequence[QueuedEvent]) -> None:
        with path.open("ab") if path else open(stdout, "wb", closefd=False) as file:
            regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            if path and regular and _ends_in_half_a_line(path):
                file.write(b"\n")
            file.write(b"".join(line + b"\n" for *_, line in events))
            file.flush()
            if regular:
                os.fsync(file.fileno())

    try:
        if path and path.resolve() == Path("/dev/stdout").resolve():
            path = None
        send([])
    except OSError as error:
        raise BadInput(f"cannot write events to {path}: {error.strerror}") from None
    return Output("events", send)


def _ends_in_half_a_line(path: Path) -> bool:
    with path.open("rb") as file:
        size = file.seek(0, 2)
        return bool(size) and os.pread(file.fileno(), 1, size - 1) != b"\n"


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one with a GET, and the event would seem to have arrived."""

    def redirect_request(self, *arguments: object) -> None:
        return None


def to_webhook(url: str) -> Output:
    """No message holds the URL, which is often the secret."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username
    except ValueError:
        valid = False
    if not valid or not url.isascii() or any(letter <= " " for letter in url):
        raise BadInput("--webhook takes an http or https URL, with no user name in it")
    opener = urllib.request.build_opener(_NoRedirects)

    def send(events: Sequence[QueuedEvent]) -> None:
        request = urllib.request.Request(url, events[0].line, {"Content-Type": "application/json"})
        try:
            opener.open(request, timeout=_WEBHOOK_SECONDS).close()
        except urllib.error.HTTPError as error:
            error.close()
            raise ServiceError(f"it answered {error.code}") from None
        except http.client.HTTPException as error:
            raise ServiceError(f"its answer was not HTTP ({type(error).__name__})") from None

    return Output("webhook", send, batch=1)


def to_cloudwatch(group: str) -> Output:
    from nodeproof.reports.cloudwatch import CloudWatch

    logs = CloudWatch(group)

    def send(events: Sequence[QueuedEvent]) -> None:
        by_node: dict[str, list[tuple[float, str]]] = defaultdict(list)
        for _, node, when, line in events:
            by_node[node].append((when, line.decode()))
        for node, own in by_node.items():
            logs.send(node, own)

    return Output("cloudwatch", send, batch=100)


class Sender:
    """Delivers in order, and at least once."""

    def __init__(self, store: Store, output: Output, notice: Callable[[str], None]) -> None:
        self.name = output.name
        self._store, self._output, self._notice = store, output, notice
        self._wake = threading.Event()
        self._failures = 0
        store.subscribe(output.name)
        threading.Thread(target=self._serve, daemon=True).start()

    def wake(self) -> None:
        self._wake.set()

    def flush(self, deadline: float) -> None:
        """Waits until all is delivered, or two more tries have failed."""
        failures = self._failures
        while self._store.backlog(self.name) and self._failures < failures + 2 and time.monotonic() < deadline:
            self.wake()
            time.sleep(0.02)
        if left := self._store.backlog(self.name):
            self._notice(f"{self.name}: {left} undelivered, and kept for the next start")

    def _serve(self) -> None:
        pause: float | None = None
        while True:
            self._wake.clear()
            try:
                while events := self._store.pending(self.name, self._output.batch):
                    self._output.send(events)
                    self._store.delivered(self.name, events[-1].number)
                if pause:
                    self._notice(f"{self.name}: delivering again")
                pause = None
            except (OSError, ServiceError, BadInput, sqlite3.Error) as error:
                if pause is None:
                    self._notice(f"{self.name}: cannot deliver, and will keep trying: {error}")
                pause, self._failures = min(2 * (pause or 0.25), _LONGEST_PAUSE), self._failures + 1
            self._wake.wait(pause)
