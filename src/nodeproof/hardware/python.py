"""Runs a program from an `onnode/` folder with the node's own python3. Nothing is written on the node."""

import base64
import functools
import importlib.util
import re
import zlib
from importlib.resources import files
from pathlib import Path

from nodeproof.hardware.base import Program
from nodeproof.model.command import Result
from nodeproof.model.errors import Missing

PYTHON = Program("python3", "install python3")

RUN = "python3 -I -S -"
"""Reads the program from standard input, deaf to the user's packages and environment."""

_UNFIT = re.compile(r"^(?:ModuleNotFoundError|ImportError|SyntaxError): .*", re.MULTILINE)


def started(result: Result) -> Result:
    """Raises `Missing` if the node's python3 is too old for the program, or lacks part of its standard library."""
    if result.exit_code and not result.stdout and (error := _UNFIT.search(result.stderr)):
        raise Missing("python3", f"python3 cannot run the test ({error[0]}): install all of Python 3.6 or later")
    return result


def source(name: str) -> str:
    """`name` is its path from this folder, such as `nvidia/onnode/nvml_report`."""
    return (files("nodeproof.hardware") / f"{name}.py").read_text(encoding="utf-8")


def packed(data: bytes) -> str:
    """An expression that gives these bytes in a bundle."""
    return f"zlib.decompress(base64.b64decode({base64.b64encode(zlib.compress(data)).decode()!r}))"


@functools.cache
def bundle(name: str, *libraries: str, setup: str = "") -> str:
    """A program as text for `RUN`, together with the single-file modules that it imports, each after those it needs.

    A module of ours is named in full, and is imported as `from nodeproof.hardware.X.onnode.Y import Z`.
    `setup` is code to run between the modules and the program.
    """
    lines = ["import base64, sys, types, zlib"]
    for library in libraries:
        spec = importlib.util.find_spec(library)
        assert spec and spec.origin
        lines += [
            f"module = sys.modules[{library!r}] = types.ModuleType({library!r})",
            f"exec({packed(Path(spec.origin).read_bytes())}, module.__dict__)",
        ]
    return "\n".join([*lines, setup, source(name)])
