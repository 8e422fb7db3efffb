"""`nodeproof`, started until it ends by itself. Each life ends in SIGKILL at a new step of recovery."""

import importlib
import os
import re
import signal
import sys
from pathlib import Path

from nodeproof.cli.main import main
from nodeproof.recovery.hyperpod import HyperPodBackend
from nodeproof.recovery.journal import Journal
from nodeproof.recovery.slurm import SlurmBackend

deaths, spared = Path(sys.argv.pop(1)), sys.argv.pop(1)
deaths.touch()


def maybe_die(moment):
    if moment not in deaths.read_text().splitlines() and not (spared and re.search(spared, moment)):
        with deaths.open("a") as file:
            file.write(f"{moment}\n")
        os.kill(os.getpid(), signal.SIGKILL)


def mortal(owner, name, describe):
    original = getattr(owner, name)

    def method(self, *arguments):
        maybe_die(f"before {name} {describe(*arguments)}")
        result = original(self, *arguments)
        maybe_die(f"after {name} {describe(*arguments)}")
        return result

    setattr(owner, name, method)


mortal(Journal, "add", lambda entry: f"{entry.step} {entry.action}")
for backend in (SlurmBackend, HyperPodBackend):
    mortal(backend, "count", lambda *_: "")
    mortal(backend, "mark", lambda _, mark, *__: f"{mark.action}{' sent' * bool(mark.sent)}")
    mortal(backend, "repair", lambda _, action: action)
    mortal(backend, "restore", lambda _: "")
for module in ("nodeproof.cli.recover", "nodeproof.transport.ssh"):
    importlib.import_module(module)  # Once, for all the lives.
while child := os.fork():
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
        sys.exit(status)
sys.exit(main())
