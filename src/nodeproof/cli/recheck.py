"""The check after a repair: a retest of some of a run's nodes, in a process of its own.

A retest has the run's own level, checks and thresholds, and its other nodes as peers and partners.
"""

import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path

import msgspec
from msgspec.structs import replace

from nodeproof.model.errors import BadInput
from nodeproof.model.record import NodeRecord
from nodeproof.model.target import Target
from nodeproof.reports import results


def start(run: Path, targets: Sequence[Target]) -> Future[Mapping[str, NodeRecord]]:
    folder = run / "rechecks" / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"
    folder.mkdir(parents=True)
    # What the scheduler said when the run began no longer holds.
    order = msgspec.json.encode([replace(target, standing="", occupants=()) for target in targets])
    future: Future[Mapping[str, NodeRecord]] = Future()
    with (folder / "output.txt").open("w") as output:
        argv = [sys.executable, "-m", __name__, str(run), str(folder)]
        child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True)

    def collect() -> None:
        assert child.stdin
        try:
            child.stdin.write(order + b"\n")
            child.stdin.flush()
            child.wait()
            child.stdin.close()
            record = results.read(folder)
            fresh = [node for node in record.nodes if node.tested_in == record.run.id and not record.run.stopped]
            future.set_result({node.name: node for node in fresh})
        except (BadInput, OSError):
            future.set_result({})

    threading.Thread(target=collect, daemon=True).start()
    return future


def _main(run: str, folder: str) -> int:
    from nodeproof.cli.launch import launch
    from nodeproof.plugin.start import Invocation

    targets = msgspec.json.decode(sys.stdin.buffer.readline(), type=list[Target])
    lifeline = os.dup(0)

    def end_with_parent() -> None:
        os.read(lifeline, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=end_with_parent, daemon=True).start()
    return launch([f"--retest={run}", f"--report-dir={folder}"], Invocation(retested=targets), own_settings=True)


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
