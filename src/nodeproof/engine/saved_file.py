"""One file given to `explain`. A large one is read as a stream, and held whole only if some tool needs it so."""

import importlib
import itertools
import pkgutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nodeproof import hardware
from nodeproof.hardware.base import Tool
from nodeproof.hardware.kernel.log import KERNEL_LOG, scanned
from nodeproof.hardware.kernel.scan import Scan
from nodeproof.inventory import pasted
from nodeproof.model.errors import BadInput
from nodeproof.model.words import Words

WHOLE_LIMIT = 1 << 30


@dataclass(frozen=True)
class SavedFile:
    text: str = field(repr=False)
    """Empty if it is large and only a kernel log, or nothing known."""
    facts: dict[str, Any] = field(default_factory=dict, repr=False)
    """What was read from the stream, by the tool's key."""
    shown: frozenset[str] | None = None
    """The keys of the tools whose output it holds, if that has been worked out."""

    def shows(self, tool: Tool[Any]) -> bool:
        if self.shown is not None:
            return tool.evidence_key in self.shown
        return bool(tool.recognise and tool.recognise(self.text))


def read(name: str) -> SavedFile:
    blocks = pasted.blocks(name)
    start = list(itertools.islice(blocks, 2))
    if len(start) < 2:
        return SavedFile("".join(start))
    try:
        return _stream(name, itertools.chain(start, blocks))
    except OSError as error:
        raise BadInput(f"cannot read {name}, as it needs room in {tempfile.gettempdir()}: {error.strerror}") from None


def recognisable() -> list[Tool[Any]]:
    """The built-in tools that `explain` knows."""
    names = (module.name for module in pkgutil.walk_packages(hardware.__path__, f"{hardware.__name__}."))
    modules = (importlib.import_module(name) for name in names if ".onnode." not in name)
    values = (value for module in modules for value in vars(module).values())
    return list({tool.evidence_key: tool for tool in values if isinstance(tool, Tool) and tool.recognise}.values())


def _stream(name: str, blocks: Iterable[str]) -> SavedFile:
    scan, others, size = Scan(), _OtherTools(), 0
    once_only = name == "-" or not Path(name).is_file()
    with tempfile.SpooledTemporaryFile(pasted.BLOCK) as copy:
        for block in blocks:
            scan.feed(block)
            others.feed(block)
            size += len(block)
            if size > WHOLE_LIMIT and others.shown:
                raise BadInput(f"{name} is over the limit of {WHOLE_LIMIT >> 30} GiB for anything but a kernel log")
            if once_only and size <= WHOLE_LIMIT:
                copy.write(block.encode())
        copy.seek(0)
        text = "" if not others.shown else copy.read().decode() if once_only else pasted.read(name)
    log = scanned(scan) if scan.recognised else None
    facts = {KERNEL_LOG.evidence_key: log} if log else {}
    return SavedFile(text, facts, frozenset([*others.shown, *facts]))


class _OtherTools:
    """Looks for their output in each block with the one before it, where either has one of their signs."""

    def __init__(self) -> None:
        self.shown: set[str] = set()
        self._tools = [tool for tool in recognisable() if tool is not KERNEL_LOG]
        self._unsigned = [tool for tool in self._tools if not tool.signs]
        self._signs = Words(sign for tool in self._tools for sign in tool.signs)
        self._before = ("", "")

    def feed(self, block: str) -> None:
        signed = "".join(self._signs.lines_in(block))
        (before, signed_before), self._before = self._before, (block, signed)
        for tool in self._tools if signed or signed_before else self._unsigned:
            likely = not tool.signs or any(sign in signed or sign in signed_before for sign in tool.signs)
            if likely and tool.evidence_key not in self.shown and tool.recognise and tool.recognise(before + block):
                self.shown.add(tool.evidence_key)
