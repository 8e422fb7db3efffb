"""What the built-in test measured on each GPU."""

import statistics
from dataclasses import dataclass, field

from nodeproof.hardware.nvidia.load import events
from nodeproof.model.finding import Kind
from nodeproof.model.part import Part
from nodeproof.model.verdict import Verdict

_LANE_GB_S = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}
_LEAST_MEMORY = 0.8
"""The share of a GPU's memory that must have been tested."""
_SETTLING_SECONDS = 3
"""The driver averages power over a second, so a shorter burn cannot be held to the limit."""


@dataclass(frozen=True)
class Problem:
    """Wrong data, an error of CUDA, or a test that proved nothing. Its fields are arguments of `findings.add`."""

    verdict: Verdict
    message: str
    code: str
    kind: Kind
    part: Part | None = None
    evidence: tuple[str, ...] = ()


@dataclass(frozen=True)
class Figure:
    value: float
    unit: str
    rated: float = 0
    """What the card is built for, where NVML tells."""


@dataclass
class LoadedGpu:
    part: Part
    rated: events.Rated
    listed: bool = False
    """CUDA shows it."""
    mig: bool = False
    started: events.Started | None = None
    arithmetic: dict[str, events.Arithmetic] = field(default_factory=dict)
    host_copy: events.HostCopy | None = None
    memory: events.Memory | None = None
    burn: events.Burn | None = None
    sent: list[events.PeerCopy] = field(default_factory=list)
    received: list[events.PeerCopy] = field(default_factory=list)
    wrong: list[events.Wrong] = field(default_factory=list)
    """Like `failure`, in its own tests. A copy between GPUs is no one GPU's."""
    failure: events.Failure | None = None
    examined: bool = False
    """It went through every test, or was found faulty."""

    @property
    def figures(self) -> dict[str, Figure]:
        """By the metric's name."""
        rated, found = self.rated, {}
        if (bf16 := self.arithmetic.get("bf16")) and (tflops := (self.burn or bf16).tflops):
            found["gpu.tflops"] = Figure(tflops, "TFLOPS")
        if self.memory:
            bandwidth = 2 * rated.memory_mhz * rated.memory_bus_bits / 8 / 1000
            found["gpu.memory_read"] = Figure(self.memory.read, "GB/s", bandwidth)
            found["gpu.memory_write"] = Figure(self.memory.write, "GB/s", bandwidth)
        if self.host_copy:
            bandwidth = _LANE_GB_S.get(rated.pcie_generation, 0) * rated.pcie_width
            found["gpu.pcie_to_gpu"] = Figure(self.host_copy.to_gpu, "GB/s", bandwidth)
            found["gpu.pcie_to_host"] = Figure(self.host_copy.to_host, "GB/s", bandwidth)
        if self.sent and self.received:
            # A GPU with a bad link is slow with every partner, while each partner is fast with some other.
            speed = min(max(copy.speed for copy in copies) for copies in (self.sent, self.received))
            found["gpu.peer_copy"] = Figure(speed, "GB/s")
        # A burn that wrong data cut short says nothing of power.
        if self.burn and self.burn.watts and not self.wrong:
            limit = rated.power_limit_mw / 1000 if self.burn.seconds >= _SETTLING_SECONDS else 0
            found["gpu.power"] = Figure(self.burn.watts, "W", limit)
        return found

    def gaps(self, plan: events.Plan, partners: bool) -> list[tuple[str, str]]:
        """Why its tests prove less than they should: a code, and the cause with what to do."""
        if self.mig:
            off = f"nvidia-smi -i {self.part.uuid} -mig 0"
            return [("gpu-load.mig", f"MIG is on, and the test needs the whole GPU: `{off}`")]
        if not self.listed:
            return [("gpu-load.no-device", "CUDA does not show it: turn MIG off, and let this user open /dev/nvidia*")]
        if not self.started:
            return [("gpu-load.incomplete", "its test did not start: test it again")]
        steps: dict[str, events.Arithmetic | events.Memory | events.HostCopy | events.PeerCopy | None] = {
            **{name: self.arithmetic.get(name) for name in self.started.precisions},
            "memory": self.memory,
        }
        if not plan.shared:
            steps["host copy"] = self.host_copy
        if partners:
            steps["sending"] = min(self.sent, key=lambda copy: copy.canary, default=None)
            steps["receiving"] = min(self.received, key=lambda copy: copy.canary, default=None)
        absent = [name for name, step in steps.items() if not step]
        if plan.seconds and not (self.burn and self.burn.seconds >= 0.9 * plan.seconds):
            absent.append("burn")
        again = "test it again, and report it to nodeproof if it stays so"
        gaps = []
        if absent:
            gaps.append(("gpu-load.incomplete", f"these tests gave no result: {', '.join(absent)}; test it again"))
        if missed := [name for name, step in steps.items() if step and not step.canary]:
            gaps.append(("gpu-load.canary", f"an error planted in {', '.join(missed)} was not found: {again}"))
        if (sms := min((step.sms for step in self.arithmetic.values()), default=self.started.sms)) < self.started.sms:
            message = f"only {sms} of its {self.started.sms} SMs ran the test: stop MPS or what else limits it"
            gaps.append(("gpu-load.sms", message))
        if self.memory and self.memory.tested < _LEAST_MEMORY * self.memory.total and not plan.shared:
            sizes = f"{self.memory.tested / 1e9:.3g} of its {self.memory.total / 1e9:.3g} GB"
            gaps.append(("gpu-load.no-memory", f"only {sizes} were free to test: end what holds the rest"))
        return gaps


@dataclass
class GpuLoad:
    gpus: list[LoadedGpu]
    problems: list[Problem]

    def slow_paths(self, share: float) -> list[tuple[Part, Part, float, float]]:
        """Sender, receiver, speed and the usual speed, of each slow copy between two GPUs that are otherwise fast.

        Only where nearly all paths are alike, as behind NVSwitches. Elsewhere they differ by design.
        """
        copies = [copy for gpu in self.gpus for copy in gpu.sent]
        usual = statistics.median(copy.speed for copy in copies) if copies else 0
        fast = {
            gpu.part.uuid: gpu.part
            for gpu in self.gpus
            if (figure := gpu.figures.get("gpu.peer_copy")) and figure.value >= share * usual
        }
        among = [copy for copy in copies if copy.gpu in fast and copy.peer in fast]
        slow = [copy for copy in among if copy.speed < share * usual]
        if len(slow) > len(among) / 6 or any(copy.speed * share > usual for copy in among):
            return []
        return [(fast[copy.gpu], fast[copy.peer], copy.speed, usual) for copy in slow]
