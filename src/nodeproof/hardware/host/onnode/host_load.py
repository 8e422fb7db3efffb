"""Loads every CPU, each NUMA node's memory and the current folder's disk, and checks every result.

python3 host_load.py SECONDS MEMORY_MIB MEMORY_PERCENT DISK_MIB. `load.py` describes the lines that it prints.
"""

import contextlib
import hashlib
import json
import math
import mmap
import os
import re
import sys
import tempfile
import time
import zlib
from functools import partial
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional, Set

MIB = 1 << 20
FILLING = 0.4
"""Writing stops after this share of the time, so that all that was written is also read back."""
MOST_REPORTS = 4


def show(event: str, **facts: Any) -> None:
    """In one short write, so that the lines of many processes never mix."""
    os.write(1, json.dumps(dict(event=event, **facts)).encode() + b"\n")


def integers() -> str:
    return hex(pow(3, 2**607 - 2, 2**1279 - 1) % 2**64)


def floats() -> str:
    """The map is chaotic, so any error grows. IEEE 754 fixes each of these operations to the last bit."""
    x, total = 0.1, 0.0
    for _ in range(10000):
        x = x * x - 1.9
        total += math.sqrt(abs(x)) / 3
    return total.hex()


def hashes() -> str:
    """These use the CPU's vector and cryptographic units, where it has them."""
    data = bytes(range(256)) * 2048
    return hashlib.sha256(hashlib.sha512(data).digest() + data).hexdigest()[:16] + hex(zlib.crc32(data))


KNOWN_ANSWERS = {integers: "0xb82f7350acd32ce3", floats: "0x1.a196581423730p+11", hashes: "a1460b4a86b939140xd743a794"}


class Patterns:
    """A MiB of random bytes that differs for each place and pass. An odd pass inverts every bit of the even one."""

    def __init__(self) -> None:
        plain = os.urandom(2 * MIB)
        self._sources = plain, plain.translate(bytes(range(255, -1, -1)))

    def _start(self, chunk: int, lap: int) -> int:
        return (chunk * 4099 + lap // 2 * 524309) % MIB

    def of(self, chunk: int, lap: int) -> memoryview:
        start = self._start(chunk, lap)
        return memoryview(self._sources[lap % 2])[start : start + MIB]

    def difference(self, data: Any, chunk: int, lap: int) -> Optional[Dict[str, int]]:
        """The first wrong byte, and its wrong bits."""
        if len(data) == MIB and self._sources[lap % 2].startswith(data, self._start(chunk, lap)):
            return None
        pairs = enumerate(zip(bytes(data), self.of(chunk, lap)))
        at, mask = next(((at, got ^ wanted) for at, (got, wanted) in pairs if got != wanted), (len(data), 0))
        return {"offset": chunk * MIB + at, "mask": mask}

    def catches_canary(self) -> bool:
        data = bytearray(self.of(0, 0))
        data[100] ^= 4
        return self.difference(data, 0, 0) == {"offset": 100, "mask": 4}


class Core:
    def __init__(self, cpu: int, node: int) -> None:
        self.cpu, self.node = cpu, node
        self.rounds = self.reports = 0

    def compute(self) -> None:
        self.rounds += 1
        for work, known in KNOWN_ANSWERS.items():
            answer = work()
            if answer != known:
                self.report("cpu", answer=f"{work.__name__} gave {answer}, not {known}")

    def report(self, test: str, **facts: Any) -> None:
        self.reports += 1
        if self.reports <= MOST_REPORTS:
            show("wrong", test=test, cpu=self.cpu, node=self.node, **facts)

    def run(self, patterns: Patterns, most: int, seconds: float) -> None:
        """Memory is written again as soon as it is verified, so it holds a pattern at nearly every moment."""
        began = time.monotonic()
        os.sched_setaffinity(0, {self.cpu})  # Linux then takes its memory from this CPU's own node.
        area = mmap.mmap(-1, most * MIB, mmap.MAP_PRIVATE)
        memory, chunks = memoryview(area), 0
        self.compute()
        while chunks < most and (not chunks or time.monotonic() < began + FILLING * seconds):
            memory[chunks * MIB : (chunks + 1) * MIB] = patterns.of(chunks, 0)
            chunks += 1
        lap, last = 0, False
        while not last:
            last = time.monotonic() >= began + seconds or self.reports >= MOST_REPORTS
            for chunk in range(chunks):
                piece = memory[chunk * MIB : (chunk + 1) * MIB]
                wrong = patterns.difference(piece, chunk, lap)
                if wrong:
                    self.report("memory", **wrong)
                if self.reports >= MOST_REPORTS:
                    break
                if not last:
                    piece[:] = patterns.of(chunk, lap + 1)
                    if chunk % 16 == 0 and time.monotonic() < began + seconds:
                        self.compute()
            lap += 1
        show("core", cpu=self.cpu, node=self.node, rounds=self.rounds, mib=chunks, passes=lap)


def disk(patterns: Patterns, most: int, seconds: float) -> None:
    """The file has no name, so it goes when this process does."""
    began, chunks = time.monotonic(), 0
    with tempfile.TemporaryFile(dir=".") as file:
        while chunks < most and (not chunks or time.monotonic() < began + FILLING * seconds):
            file.write(patterns.of(chunks, 0))
            chunks += 1
            if chunks % 32 == 0:
                os.fsync(file.fileno())
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # So that it is read from the disk itself.
        file.seek(0)
        for chunk in range(chunks):
            wrong = patterns.difference(file.read(MIB), chunk, 0)
            if wrong:
                show("wrong", test="disk", **wrong)
                break
    show("disk", mib=chunks)


def cpu_list(text: str) -> Set[int]:
    spans = re.findall(r"(\d+)(?:-(\d+))?", text)
    return {cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)}


def numa_nodes(allowed: Set[int], whole_mib: int, percent: int) -> List[Dict[str, Any]]:
    """Each node's CPUs that we may use, and the MiB to test there. A node with no CPU, such as a GPU's, gets none."""
    nodes: List[Dict[str, Any]] = []
    for folder in sorted(Path("/sys/devices/system/node").glob("node[0-9]*")):
        kib = dict(re.findall(r"(\S+): +(\d+) kB", (folder / "meminfo").read_text()))
        free = sum(int(kib.get(name, 0)) for name in ("MemFree", "Inactive(file)", "Active(file)")) // 1024
        cpus = sorted(cpu_list((folder / "cpulist").read_text()) & allowed)
        if cpus or free:
            nodes.append({"node": int(folder.name[4:]), "cpus": cpus, "mib": free * percent // 100 if cpus else 0})
    if {cpu for node in nodes for cpu in node["cpus"]} != allowed:
        return [{"node": 0, "cpus": sorted(allowed), "mib": whole_mib}]
    wanted = sum(node["mib"] for node in nodes)
    return [dict(node, mib=node["mib"] * min(wanted, whole_mib) // max(wanted, 1)) for node in nodes]


def start(what: str, work: Callable[[], None]) -> int:
    pid = os.fork()
    if not pid:
        try:
            with contextlib.suppress(OSError):  # If memory runs out, the kernel is to end this and nothing else.
                Path("/proc/self/oom_score_adj").write_text("1000")
            work()
        except Exception as error:
            show("failure", message=f"{what}: {error!r}"[:300])
        finally:
            os._exit(0)
    return pid


def main(seconds: int, memory_mib: int, percent: int, disk_mib: int) -> None:
    patterns, nodes = Patterns(), numa_nodes(os.sched_getaffinity(0), memory_mib, percent)
    show("plan", nodes=nodes, canary=patterns.catches_canary())
    work = {"the disk": partial(disk, patterns, disk_mib, seconds)}
    for node in nodes:
        for cpu in node["cpus"]:
            share = max(node["mib"] // len(node["cpus"]), 1)
            work[f"CPU {cpu}"] = partial(Core(cpu, node["node"]).run, patterns, share, seconds)
    for what, pid in [(what, start(what, job)) for what, job in work.items()]:
        status = os.waitpid(pid, 0)[1]
        if os.WIFSIGNALED(status):
            show("failure", message=f"{what}: its process was ended by signal {os.WTERMSIG(status)}")
    show("end")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
