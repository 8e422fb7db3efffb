"""Tool output as people save and paste it, turned back into what the tool printed."""

import gzip
import io
import re
import sys
import zlib
from pathlib import Path
from typing import BinaryIO

from nodeproof.model.errors import BadInput
from nodeproof.model.text import encoding_of, uncoloured

SIZE_LIMIT = 1024 * 1024 * 1024

# `user@host:~$ command`, `[user@host dir]# command`, `$ command` and `PS C:\> command`. A bare `# ` is a comment.
_PROMPT = re.compile(
    r"^(?:(?:\([\w.-]+\) )?(?:\[[\w.-]+@[^\]\n]{1,200}\]"
    r"|[\w.-]+@[\w.-]+(?:[: ][^\s$#%]{0,200})?|(?:ba|z)?sh-[\d.]+) ?[$#%]"
    r"|\$|PS [^>\n]{1,200}>)(?: .*)?(?:\n|\Z)|^```\w*(?:\n|\Z)",
    re.MULTILINE,
)


def read(name: str) -> str:
    """`-` is standard input."""
    try:
        if name == "-":
            data = _limited(sys.stdin.buffer, name)
        else:
            with Path(name).open("rb") as file:
                data = _limited(file, name)
    except OSError as error:
        raise BadInput(f"cannot read {name}: {error.strerror}") from None
    if data.startswith(b"\x1f\x8b"):
        try:
            data = _limited(gzip.GzipFile(fileobj=io.BytesIO(data)), name)  # type: ignore[arg-type]
        except (OSError, EOFError, zlib.error) as error:
            raise BadInput(f"cannot read {name}: it is gzip, but damaged ({error})") from None
    return tidy(data.decode(encoding_of(data), "replace"))


def tidy(text: str) -> str:
    text = uncoloured(re.sub(r"\r+\n?", "\n", text) if "\r" in text else text)
    return _PROMPT.sub("", text.replace("\xa0", " ").replace("\ufeff", ""))


def _limited(file: BinaryIO, name: str) -> bytes:
    chunks, size = [], 0
    while chunk := file.read(1 << 24):
        chunks.append(chunk)
        size += len(chunk)
        if size > SIZE_LIMIT:
            raise BadInput(f"{name} is over the limit of {SIZE_LIMIT >> 20} MiB")
    return b"".join(chunks)
