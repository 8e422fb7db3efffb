"""Tells the user what was left out of a node list, before the run starts."""

import functools
import sys

from nodeproof.model.text import one_line


@functools.cache  # `watch` lists its nodes again and again.
def notice(message: str) -> None:
    print(f"nodeproof: {one_line(message, 500)}", file=sys.stderr)
