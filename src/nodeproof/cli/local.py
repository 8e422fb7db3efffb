"""The prolog's pytest runs, over this node. Each has a process to itself, and may change its environment."""

import contextlib
import os
import time
from concurrent.futures import Future

import pytest

from nodeproof.cli.launch import quietly
from nodeproof.engine.sources import Machines
from nodeproof.hardware.nvidia import GPUS, Gpus
from nodeproof.model import shipped
from nodeproof.model.command import Result
from nodeproof.model.errors import Untested
from nodeproof.model.target import LOCAL, Target
from nodeproof.plugin.arguments import Given
from nodeproof.plugin.fixtures import RUNNER
from nodeproof.plugin.start import Invocation
from nodeproof.prolog.checks import CheckRequest, CheckResult

_BUILT_IN = shipped.CHECKS / "instance"
_CHECKS = {"passive": _BUILT_IN, "quick": _BUILT_IN / "test_gpu_load.py", "diagnostics": _BUILT_IN / "test_dcgm.py"}
_LEFT_OUT = (
    *("bmc", "settings", "network_settings", "network_mlxlink", "saved_output"),
    *("dcgm", "gpu_load", "gpu_after_load", "nccl", "network_speed", "neuron_load", "stress", "whole_host"),
)
"""The files that no job should wait for: the BMC is slow, settings drain nothing, and the rest are not passive."""


class _GpuReading:
    """Keeps what the checks were told of the GPUs, so that the driver is asked only once."""

    gpus: Gpus | None = None
    _reading: Future[Result] | None = None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        runner = session.config.stash[RUNNER]
        for name in (name for name, host in runner.hosts.items() if "gpu" in host.hardware):
            self._reading = runner.node(name).request([GPUS])[0]

    def pytest_sessionfinish(self) -> None:
        with contextlib.suppress(Untested):
            self.gpus = GPUS.parse(self._reading.result()) if self._reading and self._reading.done() else None


def run_checks(request: CheckRequest) -> CheckResult:
    settings, passive = request.settings, request.mode == "passive"
    site_checks = list(settings.checks) if passive else []
    arguments = [
        *("--nodes=local", f"--level={'passive' if passive else 'basic'}", "--capture=sys"),
        *(f"--ignore={_BUILT_IN}/test_{name}.py" for name in _LEFT_OUT if passive),
        "--deselect=checks/instance/test_kernel_log.py::test_earlier_boot",
        # The node's side keeps this deadline, should the prolog be killed.
        f"--timeout={max(0, request.deadline - time.monotonic()) + 2:.0f}",
        *([f"--instance-type={settings.instance_type}"] if settings.instance_type else []),
        *([f"--thresholds={settings.thresholds}"] if settings.thresholds else []),
    ]
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # A host engine that we start would inherit the job's view.
    os.chdir("/")
    given = Given([Target(request.node, LOCAL, gpus=request.gpus)], Machines())
    invocation = Invocation(given, [str(_CHECKS[request.mode])], site_checks, unsaved=True)
    reading = _GpuReading()
    record = quietly(arguments, invocation, [reading] if passive else [])
    return CheckResult(record.nodes[0], reading.gpus, stopped=bool(record.run.stopped))
