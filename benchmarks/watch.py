"""`nodeproof watch` on this machine with eight stand-in GPUs: how soon, how cheaply, and in how much memory."""

import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from local_node import LocalNode
from measuring import BIN, family, hold, megabytes

DEFAULT_INTERVAL = 120
PASSES = 1000


class Watching:
    def __init__(self, node: LocalNode, pid: int) -> None:
        self.node, self.pid = node, pid

    def read(self, name: str) -> str:
        return (self.node.folder / name).read_text() if (self.node.folder / name).exists() else ""

    def judged(self) -> float:
        lines = [line for line in self.read("metrics").splitlines() if line.startswith("nodeproof_node_judged")]
        return float(lines[0].split()[1]) if lines else 0

    def await_pass(self) -> None:
        last = self.judged()
        _until(lambda: self.judged() != last)

    def latency(self, gpu: int) -> float:
        began, events = time.perf_counter(), self.read("events").count("\n")
        self.node.log(f"NVRM: Xid (PCI:0000:5{gpu}:00): 79, GPU has fallen off the bus.")
        _until(lambda: self.read("events").count("Xid 79, the GPU") > 0 and self.read("events").count("\n") > events)
        return time.perf_counter() - began

    def cpu_seconds(self) -> float:
        """With that of the commands which it has run."""
        stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in family(self.pid)]
        return sum(int(ticks) for fields in stats for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")


def _until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextlib.contextmanager
def _watching(*options: str) -> Iterator[Watching]:
    with tempfile.TemporaryDirectory() as name:
        node = LocalNode(Path(name))
        argv = [BIN / "nodeproof", "watch", "--nodes=local", "--thresholds=site.toml", "--events=events", *options]
        process = subprocess.Popen(
            [*node.enter, *argv, "--metrics-file=metrics"],
            cwd=name,
            env=os.environ | node.env,
            stderr=subprocess.DEVNULL,
        )
        try:
            watching = Watching(node, process.pid)
            watching.await_pass()
            time.sleep(3)
            yield watching
        finally:
            process.terminate()
            process.wait()


def main() -> None:
    with _watching() as watching:
        before = watching.cpu_seconds()
        time.sleep(2 * DEFAULT_INTERVAL)
        hold("idle", 100 * (watching.cpu_seconds() - before) / (2 * DEFAULT_INTERVAL), "% of a core", 1)
        waits = []
        for gpu in range(1, 8):
            waits.append(watching.latency(gpu))
            time.sleep(2)
        hold("from a fatal line to its event, median", statistics.median(waits), "s")
        hold("from a fatal line to its event, worst of 7", max(waits), "s", 2)
    with _watching() as watching:
        sizes = []
        for flood in range(10):
            watching.node.log(*(f"mlx5_core 0000:11:00.0: Error cqe on cqn 0x{flood}{n:x}" for n in range(10_000)))
            time.sleep(2)
            sizes.append(megabytes(watching.pid))
        hold("a fatal line after 100,000 others", watching.latency(1), "s")
        hold("memory after 10,000 lines", sizes[0], "MB")
        hold("after 100,000, over that", sizes[-1] / sizes[0], "times", 1.1)
    with _watching("--interval=0.01") as watching:
        sizes = []
        for _ in range(PASSES):
            watching.await_pass()
            sizes.append(megabytes(watching.pid))
        early, late = statistics.median(sizes[50:150]), statistics.median(sizes[-100:])
        hold("memory at pass 100", early, "MB")
        hold(f"at pass {PASSES}, over that", late / early, "times", 1.1)
