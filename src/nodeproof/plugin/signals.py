"""Signal handlers that last for one run."""

import signal
import threading
from collections.abc import Callable, Iterable

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
WAKE = signal.SIGUSR2
"""Sent by a runner to its own main thread, to get it out of a check's code when the run is stopped."""


def handle(numbers: Iterable[signal.Signals], handler: Callable[[int], None]) -> Callable[[], None]:
    """Gives the function that puts the old handlers back. A run under nohup stays deaf to SIGHUP."""
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in numbers:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                previous[number] = signal.signal(number, lambda received, _: handler(received))

    def restore() -> None:
        for number, old in previous.items():
            signal.signal(number, old)

    return restore
