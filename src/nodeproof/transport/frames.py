"""Picks our own output out of a stream that also carries banners and the noise of shell start-up files."""

import secrets
import shlex
import threading
import time
from collections import deque
from importlib.resources import files
from typing import NamedTuple

from nodeproof.model.command import OUTPUT_LIMIT
from nodeproof.transport.base import Link


class Frame(NamedTuple):
    """A mark that the node's script printed, with all that came before it since the last one."""

    words: list[str]
    stdout: bytes
    stderr: bytes


class Broken(Exception):
    """No next frame will come: the stream `ended`, went `silent`, was a `flood`, or the run was `halted`."""

    def __init__(self, how: str, stdout: bytes, stderr: bytes) -> None:
        self.how, self.stdout, self.stderr = how, stdout, stderr


def source(name: str) -> str:
    """A shell file of this package, less its comments."""
    lines = (files("nodeproof.transport") / "shell" / name).read_text().splitlines()
    return "\n".join(line for line in lines if not line.lstrip().startswith("#")) + "\n"


def assign(**values: object) -> str:
    return "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items())


_PRELUDE, _SESSION = source("prelude.sh"), source("session.sh")
_HALT_SECONDS = 1
"""How soon a waiting node notices that the run was stopped. Hundreds of threads wake this often."""


class Frames:
    """A session on the node, which runs scripts that call `mark`. Brackets keep it from starting on half of one."""

    def __init__(self, link: Link) -> None:
        mark = f"nodeproof-{secrets.token_hex(12)}"
        self.link = link
        self._ready = False
        self._sides = (_Side(mark), _Side(mark))
        self._stream = link.start(f"{{\n{assign(MARK=mark)}{_PRELUDE}\nexit\n}}\n".encode())

    def run(self, script: str, seconds: float, halt: threading.Event | None) -> str:
        """Starts a script once the last has ended. Gives the node's boot id."""
        self._ready = self._ready or bool(self.next(seconds, halt))
        self._stream.send(f"{{\n{_SESSION}{script}\n}} 3<&0 </dev/null\n".encode())
        return self.next(seconds, halt).words[-1]

    def interrupt(self) -> None:
        """Ends a session that runs reads. It answers with one more frame."""
        self._stream.send(b"\n")

    def next(self, seconds: float, halt: threading.Event | None) -> Frame:
        """The next frame. Raises `Broken` if there is none within `seconds`."""
        out, err = self._sides
        deadline = time.monotonic() + seconds
        while not (out.frames and err.frames):
            if halt and halt.is_set():
                raise self._broken("halted")
            if max(len(out.buffer), len(err.buffer)) > OUTPUT_LIMIT + 65536:
                raise self._broken("flood")
            received = self._stream.receive(min(_HALT_SECONDS, max(deadline - time.monotonic(), 0.01)))
            if received is None:
                raise self._broken("ended")
            out.feed(received[0])
            err.feed(received[1])
            if time.monotonic() > deadline and not (out.frames and err.frames):
                raise self._broken("silent")
        (words, stdout), (_, stderr) = out.frames.popleft(), err.frames.popleft()
        return Frame(words, stdout, stderr)

    def close(self) -> None:
        self._stream.close()

    def _broken(self, how: str) -> Broken:
        return Broken(how, *(bytes(side.buffer[:65536]) for side in self._sides))


class _Side:
    def __init__(self, mark: str) -> None:
        self._mark = f"\n{mark} ".encode()
        self._searched = 0
        self.buffer = bytearray()
        self.frames: deque[tuple[list[str], bytes]] = deque()

    def feed(self, chunk: bytes) -> None:
        self.buffer += chunk
        while (start := self.buffer.find(self._mark, self._searched)) >= 0:
            end = self.buffer.find(b"\n", start + 1)
            if end < 0:
                self._searched = start
                return
            words = self.buffer[start + len(self._mark) : end].decode(errors="replace").split()
            self.frames.append((words, bytes(self.buffer[:start])))
            del self.buffer[: end + 1]
            self._searched = 0
        self._searched = max(0, len(self.buffer) - len(self._mark))
