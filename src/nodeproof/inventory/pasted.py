"""Tool output as people save and paste it, turned back into what the tool printed."""

import codecs
import contextlib
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

from nodeproof.model.errors import BadInput
from nodeproof.model.text import encoding_of, uncoloured
from nodeproof.model.words import Words

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

SIZE_LIMIT = 16 << 30
LINE_LIMIT = 8 << 20
BLOCK = 1 << 18

# `user@host:~$ command`, `[user@host dir]# command`, `$ command` and `PS C:\> command`. A bare `# ` is a comment.
_PROMPT = re.compile(
    r"^(?:(?:\([\w.-]+\) )?(?:\[[\w.-]+@[^\]\n]{1,200}\]"
    r"|[\w.-]+@[\w.-]+(?:[: ][^\s$#%]{0,200})?|(?:ba|z)?sh-[\d.]+) ?[$#%]"
    r"|\$|PS [^>\n]{1,200}>)(?: .*)?(?:\n|\Z)|^```\w*(?:\n|\Z)",
    re.MULTILINE,
)
_IN_A_PROMPT = Words([*(sign + after for sign in "$#%" for after in " \n"), "PS ", "```"])


def read(name: str) -> str:
    return "".join(blocks(name))


def blocks(name: str) -> Iterator[str]:
    """The tidied text in pieces of whole lines. `-` is standard input."""
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as file:
            if name != "-":
                _check_size(Path(name).stat().st_size, name)
            yield from map(tidy, _whole_lines(_decoded(file, name), name))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadInput(f"cannot read {name}: it is gzip, but damaged ({error})") from None
    except OSError as error:
        raise BadInput(f"cannot read {name}: {error.strerror}") from None


def tidy(text: str) -> str:
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    text = uncoloured(re.sub(r"\r+\n?", "\n", text) if "\r" in text else text)
    text = text.replace("\xa0", " ").replace("\ufeff", "")
    # The pattern is slow, so it gets only a text that is known to have a prompt.
    if not text.endswith("\n") or any(map(_PROMPT.match, _IN_A_PROMPT.lines_in(text))):
        return _PROMPT.sub("", text)
    return text


def _decoded(file: IO[bytes], name: str) -> Iterator[str]:
    stream: IO[bytes] | gzip.GzipFile = file
    data = file.read(BLOCK)
    if data.startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=io.BufferedReader(_Rejoined(data, file)))
        data = stream.read(BLOCK)
    encoding, size = encoding_of(data), 0
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    while data:
        if encoding.startswith("utf-8"):
            data += stream.readline(LINE_LIMIT)  # A block that ends with its line is not copied to be cut.
        _check_size(size := size + len(data), name)
        yield decoder.decode(data)
        data = stream.read(BLOCK)
    yield decoder.decode(b"", final=True)


def _whole_lines(texts: Iterator[str], name: str) -> Iterator[str]:
    """Each piece waits for the next, so that a short text stays in one, even with no newline at its end."""
    held = next(texts)
    for text in filter(None, texts):
        # A carriage return at the very end may yet be followed by its newline.
        cut = held.rfind("\n") + 1 or held.rstrip("\r").rfind("\r") + 1
        if len(held) - cut > LINE_LIMIT:
            raise BadInput(f"{name} has a line over the limit of {LINE_LIMIT >> 20} MiB: is it text?")
        if cut:
            yield held[:cut]
        held = held[cut:] + text
    yield held


def _check_size(size: int, name: str) -> None:
    if size > SIZE_LIMIT:
        raise BadInput(f"{name} is over the limit of {SIZE_LIMIT >> 30} GiB")


class _Rejoined(io.RawIOBase):
    """What has been read of a stream, and then its rest. A pipe cannot be rewound."""

    def __init__(self, start: bytes, rest: IO[bytes]) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._start.read(len(view)) or self._rest.read(len(view))
        view[: len(data)] = data
        return len(data)
