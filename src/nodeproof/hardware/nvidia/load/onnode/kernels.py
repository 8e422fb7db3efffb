"""The kernels of `device/kernels.cu`: how each is launched, and how its results are checked."""

import collections
import struct
from ctypes import c_uint32, c_uint64
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Set, Tuple

from nodeproof.hardware.nvidia.load.onnode.cuda import Gpu, call

Wrong = Optional[Dict[str, Any]]
"""What was wrong in one launch or pass, if anything."""


class Precision(NamedTuple):
    threads: int
    rounds: int
    """In a launch of about 15 ms on an H200."""
    operations: int
    """In one round of one block."""
    known_answer: int
    """The digest of two rounds from seed 1."""


PRECISIONS = {
    "bf16": Precision(128, 64, 4 * 64 * 2 * 64 * 64 * 16, 2819456901),
    "fp32": Precision(256, 256, 256 * 8 * 256 * 2, 3050319125),
    "fp64": Precision(256, 64, 256 * 8 * 256 * 2, 4294918784),
    "int32": Precision(256, 128, 256 * 8 * 256 * 2, 3984682391),
}
BLOCKS_FOR_EACH_SM = 24
NO_SM = 0xFFFFFFFF
PAGE = 4096
"""The bytes that one block of `fill` or `verify` covers: 256 cells of 16."""
ERRORS = struct.Struct("<9Q8I")
CANARY_BIT = 4


class Arithmetic:
    """Every block does the same sums and reports their digest, with the SM that it ran on."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.blocks = gpu, gpu.sms * BLOCKS_FOR_EACH_SM
        self.precisions = [name for name in PRECISIONS if name != "bf16" or gpu.major >= 8]
        self.covered: Dict[str, Set[int]] = {name: set() for name in self.precisions}
        self.teraflops = 0.0
        """Of the last launch."""
        self._seeds, self._reports = gpu.allocate(4 * self.blocks), gpu.allocate(8 * self.blocks)
        self._blank = struct.pack("<II", 0, NO_SM) * self.blocks

    def known_answer(self, precision: str) -> Wrong:
        reports = self._launch(precision, [1] * self.blocks, 2)
        return self._wrong(precision, reports, PRECISIONS[precision].known_answer)

    def agreement(self, precision: str, seed: int, rounds: int = 0, meanwhile: Callable[[], Any] = tuple) -> Wrong:
        """A long launch, in which each block must give the digest that most give."""
        reports = self._launch(precision, [seed] * self.blocks, rounds or PRECISIONS[precision].rounds, meanwhile)
        return self._wrong(precision, reports, _commonest(reports))

    def canary(self, precision: str) -> bool:
        """One block gets another input. A comparison that misses it could miss a real error."""
        reports = self._launch(precision, [1] * (self.blocks - 1) + [2], 2)
        return reports[-1] in _others(reports, _commonest(reports))

    def _launch(
        self, precision: str, seeds: List[int], rounds: int, meanwhile: Callable[[], Any] = tuple
    ) -> List[Tuple[int, int]]:
        gpu, kind = self.gpu, PRECISIONS[precision]
        gpu.write(self._seeds, struct.pack(f"<{self.blocks}I", *seeds))
        gpu.write(self._reports, self._blank)
        arguments = c_uint64(self._seeds), c_uint32(rounds), c_uint64(self._reports)
        seconds = gpu.timed(lambda: gpu.launch(precision, self.blocks, kind.threads, *arguments), meanwhile)
        self.teraflops = self.blocks * rounds * kind.operations / seconds / 1e12
        reports = list(struct.iter_unpack("<II", gpu.read(self._reports, 8 * self.blocks)))
        self.covered[precision].update(sm for _, sm in reports if sm != NO_SM)
        return reports

    def _wrong(self, precision: str, reports: List[Tuple[int, int]], expected: int) -> Wrong:
        others = _others(reports, expected)
        if not others or all(sm == NO_SM for _, sm in reports):  # A kernel that never ran shows as SMs not covered.
            return None
        digests = {digest for digest, _ in others}
        return {
            "test": "arithmetic",
            "precision": precision,
            "count": len(others),
            "of": self.blocks,
            "sms": sorted({sm for _, sm in others if sm != NO_SM}),
            "expected": expected,
            "digests": sorted(digests)[:4],
        }


def _commonest(reports: List[Tuple[int, int]]) -> int:
    return collections.Counter(digest for digest, _ in reports).most_common(1)[0][0]


def _others(reports: List[Tuple[int, int]], expected: int) -> List[Tuple[int, int]]:
    return [report for report in reports if report[0] != expected]


class Region:
    """Device memory that is filled with a pattern and verified. An odd seed inverts each bit of the even one's."""

    def __init__(self, gpu: Gpu, address: int, size: int, errors: int) -> None:
        self.gpu, self.address, self.size, self._errors = gpu, address, size, errors

    @classmethod
    def allocate(cls, gpu: Gpu, size: int) -> "Region":
        size = max(size // PAGE, 1) * PAGE
        errors = gpu.allocate(ERRORS.size)
        return cls(gpu, gpu.allocate(size), size, errors)

    def free(self) -> None:
        call("cuMemFree_v2", self.address)
        call("cuMemFree_v2", self._errors)

    def split(self, count: int) -> List["Region"]:
        size = max(self.size // PAGE // count, 1) * PAGE
        starts = range(0, self.size - size + 1, size)[:count]
        return [Region(self.gpu, self.address + start, size, self._errors) for start in starts]

    def fill(self, seed: int) -> None:
        self._launch("fill", seed)

    def verify(self, seed: int) -> None:
        """`wrong` then tells what it found."""
        self._launch("verify", seed, c_uint64(self._errors))

    def wrong(self, test: str, start: int = 0) -> Wrong:
        """The first few wrong cells have their offset, counted from `start`, and the bits that differ."""
        count, *rest = ERRORS.unpack(self.gpu.read(self._errors, ERRORS.size))
        if not count:
            return None
        self.gpu.clear(self._errors, ERRORS.size)
        cells = sorted((start + offset, bits) for offset, bits in list(zip(rest[:8], rest[8:]))[:count])
        return {"test": test, "count": count, "of": self.size // 16, "cells": cells, "address": self.address - start}

    def canary(self) -> bool:
        """Flips one bit of the last cell, which must then be found."""
        self.fill(0)
        last = self.address + self.size - 16
        self.gpu.write(last, bytes([self.gpu.read(last, 1)[0] ^ CANARY_BIT]))
        self.verify(0)
        return self.found_canary()

    def found_canary(self) -> bool:
        """Among many wrong cells it may not be one of those that are listed."""
        wrong = self.wrong("canary")
        if not wrong:
            return False
        return wrong["count"] > 8 or any(at == self.size - 16 and bits & CANARY_BIT for at, bits in wrong["cells"])

    def _launch(self, kernel: str, seed: int, *more: Any) -> None:
        arguments = c_uint64(self.address), c_uint64(self.size // 16), c_uint32(seed)
        self.gpu.launch(kernel, self.size // PAGE, 256, *arguments, *more)
