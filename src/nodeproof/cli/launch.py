"""Every command is a pytest run over some evidence. This starts it."""

import os
from collections.abc import Sequence

import pytest

from nodeproof.plugin.options import TAKING_VALUES
from nodeproof.plugin.start import Invocation

NO_REPORTERS = tuple(
    f"-pno:{plugin}" for plugin in ("xdist", "xdist.looponfail", "html", "html_fixtures", "metadata", "junitxml")
)
"""For a run that is not saved."""
LEAN = (
    *("--disable-plugin-autoload", "-pnodeproof.plugin", "-ptimeout", "--noconftest", "--assert=plain"),
    *(f"-pno:{plugin}" for plugin in ("junitxml", "doctest", "faulthandler", "pastebin", "unittest")),
)
"""For such a run of the built-in checks alone, which use no plugin and no conftest. It starts in half the time."""


def launch(
    arguments: Sequence[str], invocation: Invocation, *, own_settings: bool = False, plugins: Sequence[object] = ()
) -> int:
    """With `own_settings`, the pytest configuration of the current folder is not read."""
    joined: list[str] = []
    for argument in arguments:
        # As one word, a value that is a path cannot move pytest's root folder.
        if joined and joined[-1] in TAKING_VALUES and not argument.startswith("--"):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    if own_settings:
        joined += ["-c", os.devnull, "--rootdir", os.curdir, "--confcutdir", os.curdir]
    return int(pytest.main([*joined, "-p", "no:cacheprovider"], plugins=[invocation, *plugins]))
