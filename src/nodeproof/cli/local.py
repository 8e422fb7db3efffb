"""The prolog's pytest runs, over this node. Each has a process to itself, and may change its environment."""

import os
import time

import pytest

from nodeproof.cli.launch import quietly
from nodeproof.engine.sources import Machines
from nodeproof.hardware.nvidia.facts import Gpus
from nodeproof.model import shipped
from nodeproof.model.target import LOCAL, Target
from nodeproof.plugin.arguments import Given
from nodeproof.plugin.start import Invocation
from nodeproof.prolog.examination import Examined, Order


class _GpuReading:
    """Keeps what the checks were told of the GPUs, so that the driver is asked only once."""

    gpus: Gpus | None = None

    def pytest_runtest_call(self, item: pytest.Item) -> None:
        given = getattr(item, "funcargs", {}).values()
        self.gpus = next((value for value in given if isinstance(value, Gpus)), self.gpus)


def examine(order: Order) -> Examined:
    settings, built_in = order.settings, shipped.CHECKS / "instance"
    site_checks = [] if order.gpus else list(settings.checks)
    arguments = [
        *("--nodes=local", f"--level={'basic' if order.gpus else 'passive'}", "--capture=sys"),
        # The node's side keeps this deadline, should the prolog be killed.
        f"--timeout={max(0, order.deadline - time.monotonic()) + 2:.0f}",
        *([f"--instance-type={settings.instance_type}"] if settings.instance_type else []),
        *([f"--thresholds={settings.thresholds}"] if settings.thresholds else []),
    ]
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # A host engine that we start would inherit the job's view.
    os.chdir("/")
    given = Given([Target(order.node, LOCAL, gpus=order.gpus)], Machines())
    paths = [str(built_in / "test_dcgm.py" if order.gpus else built_in)]
    invocation = Invocation(given, default_paths=paths, added_paths=site_checks, unsaved=True)
    reading = _GpuReading()
    record = quietly(arguments, invocation, [reading])
    return Examined(record.nodes[0], reading.gpus, stopped=bool(record.run.stopped))
